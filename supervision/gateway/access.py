"""Who is calling, and what they may do."""

import hashlib
import secrets
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

from attrs import field, frozen

from recloser.actors.model.cases import moment, new_id
from recloser.actors.model.clock import Clock
from recloser.actors.model.errors import Refusal
from recloser.actors.model.refusals import store_down
from recloser.actors.model.store import PlantStore, StoreDown
from recloser.actors.model.values import Json

TokenScope = Literal["public", "any", "submit", "signal", "read", "operate", "admin", "node"]
"""What a path asks of its caller. `any` is any valid token."""

GRANTS = {"submit": {"submit"}, "read": {"read"}, "signal": {"signal"}, "operate": {"operate", "read", "signal"}}
"""The scopes that a token can be given, and what each allows."""

_STEM_DIGITS = 24
_SPECIAL_TOKENS = {"admin": "the admin token", "node": "the token that a fleet's nodes have for each other"}


@frozen
class Caller:
    name: str
    scopes: frozenset[str]
    plants: frozenset[str] | None
    """None for every plant."""
    expires_ms: int = 0
    seal: bytes = field(default=b"", repr=False)

    def require(self, scope: TokenScope, plant_id: str | None) -> None:
        if self.plants is not None and plant_id is not None and plant_id not in self.plants:
            raise Refusal("forbidden", "forbidden", "this token is not for that plant")
        if scope not in self.scopes:
            needed = _SPECIAL_TOKENS.get(scope, f"a token with the scope `{scope}`")
            raise Refusal("forbidden", "forbidden", f"this needs {needed}")

    def new_case_id(self) -> str:
        """A token that may not read gets ids that end in its mark, so that it can follow those cases and no others."""
        return new_id() if "read" in self.scopes else self._marked(new_id())

    def may_follow(self, case_id: str) -> bool:
        return "read" in self.scopes or case_id == self._marked(case_id)

    def _marked(self, case_id: str) -> str:
        stem = case_id[:_STEM_DIGITS]
        return stem + hashlib.blake2s(stem.encode(), digest_size=4, key=self.seal).hexdigest()


ADMIN = Caller("admin", frozenset({"any", "submit", "signal", "read", "operate", "admin"}), None)
NODE = Caller("node", frozenset({"node"}), None)
NOBODY = Caller("nobody", frozenset(), frozenset())


class Access:
    """The node's tokens. Each is 256 random bits, so a plain hash is enough to keep it from a reader of the store."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._records: dict[str, dict[str, Json]] = {}
        self._callers: dict[bytes, Caller] = {}
        self._decoy_seed = b""

    def snapshot(self) -> Json:
        """For another gateway to adopt. A token can be refused although its revocation could not be stored."""
        admins = [hashed for hashed, caller in self._callers.items() if caller is ADMIN]
        refused = [token_id for token_id, record in self._records.items() if record["hash"] not in self._callers]
        return self._records, refused, admins, self._decoy_seed

    def adopt(self, snapshot: Json) -> None:
        self._records, refused, admins, self._decoy_seed = snapshot
        valid = [self._records[token_id] for token_id in self._records.keys() - refused]
        self._callers = {record["hash"]: _caller_of(record) for record in valid} | dict.fromkeys(admins, ADMIN)

    def decoy_key(self, name: str) -> bytes:
        """A key that no caller knows, and that stays the same for each name, across restarts too."""
        return hashlib.blake2s(name.encode(errors="replace"), key=self._decoy_seed).digest()

    def caller(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal("unauthorized", "unauthorized", "send a token as `Authorization: Bearer <token>`")
        if (caller := self._callers.get(_hashed(token.strip()))) is None:
            raise Refusal("unauthorized", "unauthorized", "the token is unknown, or has been revoked")
        if caller.expires_ms and caller.expires_ms <= self._clock.wall_ms():
            raise Refusal("unauthorized", "unauthorized", "the token has expired")
        return caller

    def listed(self) -> list[dict[str, Json]]:
        """Newest first."""
        return [self._shown(record) for record in sorted(self._records.values(), key=lambda r: -r["created_ms"])]

    async def create(
        self, name: str | None, plants: Collection[str] | None, scopes: Collection[str], life_ms: int | None
    ) -> dict[str, Json]:
        """The one time that the token itself is shown."""
        token_id = secrets.token_hex(6)
        now_ms = self._clock.wall_ms()
        token = f"rcl_{token_id}_{secrets.token_urlsafe(32)}"
        record = {
            "id": token_id,
            "hash": _hashed(token),
            "name": name,
            "plants": None if plants is None else sorted(plants),
            "scopes": sorted(scopes),
            "created_ms": now_ms,
            "expires_ms": now_ms + life_ms if life_ms else 0,
            "revoked_ms": 0,
        }
        await self.save(record)
        return {"token": token, **self._shown(record)}

    async def revoke(self, token_id: str) -> dict[str, Json]:
        if (record := self._records.get(token_id)) is None:
            raise Refusal("not_found", "unknown_token", "there is no token with this id; `tokens list` shows them")
        revoked = record | {"revoked_ms": record["revoked_ms"] or self._clock.wall_ms()}
        await self.save(revoked)
        return self._shown(revoked) | {"before": self._shown(record)["state"]}

    async def save(self, record: dict[str, Json]) -> None:
        """Once it returns, the record is stored, and holds at every gateway."""
        raise NotImplementedError

    def _shown(self, record: dict[str, Json]) -> dict[str, Json]:
        expired = 0 < record["expires_ms"] <= self._clock.wall_ms()
        return {
            **{key: record[key] for key in ("id", "name", "plants", "scopes")},
            "state": "revoked" if record["revoked_ms"] else "expired" if expired else "active",
            **{f"{event}_at": moment(record[f"{event}_ms"]) for event in ("created", "expires", "revoked")},
        }


class StoredAccess(Access):
    """The first gateway's, which has the tokens in its store."""

    def __init__(self, data: Path, store: PlantStore, clock: Clock, note_change: Callable[[], None]) -> None:
        super().__init__(clock)
        self._store = store
        self._note_change = note_change
        self.merge(list(store.table("tokens").values()))
        if admin := (data / "admin.token").read_text(encoding="utf-8-sig").strip():
            self._callers[_hashed(admin)] = ADMIN
        self._decoy_seed = _hashed(f"decoy {admin or secrets.token_hex()}")

    async def save(self, record: dict[str, Json]) -> None:
        """A revoked token stops working at once, even if the store cannot yet record that."""
        if record["revoked_ms"]:
            self._callers.pop(record["hash"], None)
            self._note_change()
        elif record["id"] in self._records:  # it is sent again, and may have been revoked since
            return
        await self.store(record)
        self.merge([record])
        self._note_change()

    async def store(self, record: dict[str, Json]) -> None:
        try:
            self._store.table("tokens").put(record["id"], record)
            await self._store.synced()
        except StoreDown:
            raise store_down() from None

    def admit_nodes(self, secret: str) -> None:
        self._callers[_hashed(secret)] = NODE

    def merge(self, records: list[dict[str, Json]]) -> None:
        """A revocation is never undone."""
        for record in records:
            known = self._records.get(record["id"])
            if known is None or (record["revoked_ms"] and not known["revoked_ms"]):
                self._records[record["id"]] = record
                self._callers[record["hash"]] = _caller_of(record)
                if record["revoked_ms"]:
                    del self._callers[record["hash"]]


def _caller_of(record: dict[str, Json]) -> Caller:
    return Caller(
        f"{record['name'] or 'token'} ({record['id']})",
        frozenset({"any"}).union(*(GRANTS[scope] for scope in record["scopes"])),
        None if record["plants"] is None else frozenset(record["plants"]),
        record["expires_ms"],
        record["hash"],
    )


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode("utf-8", "replace")).digest()
