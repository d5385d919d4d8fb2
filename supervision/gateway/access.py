"""Who is calling, and what they may do."""

import hashlib
from pathlib import Path
from typing import Literal

from attrs import frozen

from recloser.actors.envelopes import Refusal

Scope = Literal["public", "submit", "read", "operate", "admin"]


@frozen
class Caller:
    name: str
    scopes: frozenset[str]
    plants: frozenset[str] | None
    """None for every plant."""

    def may(self, scope: Scope, plant_id: str | None) -> bool:
        return scope in self.scopes and (self.plants is None or plant_id is None or plant_id in self.plants)


ADMIN = Caller("admin", frozenset({"submit", "read", "operate", "admin"}), None)
NOBODY = Caller("nobody", frozenset(), frozenset())


class Access:
    def __init__(self, data: Path) -> None:
        self._admin = _hashed((data / "admin.token").read_text().strip())

    def caller(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() == "bearer" and token.strip() and _hashed(token.strip()) == self._admin:
            return ADMIN
        raise Refusal(401, "unauthorized", "send a valid token as `Authorization: Bearer <token>`")


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
