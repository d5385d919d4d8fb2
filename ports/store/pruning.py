"""Deletes a plant's old final cases, and the streams and versions that only they used. Ledger keys stay."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from recloser.actors.engine.alerts import clear_spent_alerts
from recloser.actors.engine.intake import LedgerRow
from recloser.actors.model.cases import FINAL, STATES, Case, born_ms
from recloser.actors.model.store import Damaged, StoreDown
from recloser.actors.model.values import encode
from recloser.actors.plant import Plant
from recloser.actors.streams.durable_files import remove

from . import keys
from .plant import LmdbPlantStore

T = TypeVar("T")

CHUNK = 64
JOURNAL_CHUNK = 2000
"""Few enough cases, and few enough entries of theirs, for one commit to fit in a shard's reserve."""
ORPHAN_S = 3600
"""A file is written before the commit that names it, so one that nothing names is left alone for this long."""

_STREAM = re.compile(r"[0-9a-f]{32}\.[0-9a-f]{16}")


class Pruner:
    """One for each plant. It runs on the shard's event loop, one `prune` at a time."""

    def __init__(self, plant: Plant) -> None:
        assert isinstance(plant.store, LmdbPlantStore)
        self._plant = plant
        self._store = plant.store
        self._users: dict[bytes, str] = {}
        """For each version, a case that was seen to use it. It spares the next search."""

    async def prune(self, older_than_ms: int, within_s: float) -> dict[str, int]:
        """Counts what went. Raises `StoreDown` if not even a delete can be committed."""
        gone = {"cases": 0, "streams": 0, "versions": 0}
        end_s = time.monotonic() + within_s
        cutoff_ms = self._plant.host.clock.wall_ms() - older_than_ms
        owners: set[str] = set()
        await self._settled()
        has_streams = self._plant.streams.is_dir()
        async for chunk in _chunks(case_id for state in FINAL for case_id in self._born_before(state, cutoff_ms)):
            deleted: list[str] = []
            while chunk:
                gone_now, chunk = await self._free(partial(self._delete, chunk, cutoff_ms))
                deleted += gone_now
            gone["cases"] += len(deleted)
            owners.update(deleted if has_streams else ())
            if deleted and time.monotonic() > end_s:
                gone["unfinished"] = True
                break
        if has_streams:
            gone["streams"] = await self._prune_streams(owners)
        if gone["cases"]:
            await self._free(partial(clear_spent_alerts, self._plant))
            gone["versions"] = await self._prune_versions()
        return gone

    async def _settled(self) -> None:
        """Scans see only what is committed."""
        with suppress(StoreDown):
            await self._store.synced()

    async def _free(self, delete: Callable[[], T]) -> T:
        try:
            return await self._store.shard.free(delete)
        except StoreDown:  # it may have shared its commit with other writes, and so could not use the reserve
            return await self._store.shard.free(delete)

    def _born_before(self, state: str, cutoff_ms: int) -> Iterator[str]:
        for case_id in self._store.cases.oldest(state):
            case = self._readable(case_id)
            if case and case.created_ms > cutoff_ms and not case.parent:  # a child's id is as old as its parent's
                return
            yield case_id

    def _readable(self, case_id: str) -> Case | None:
        try:
            return self._store.cases.load(case_id)
        except Damaged:
            return None

    def _delete(self, case_ids: list[str], cutoff_ms: int) -> tuple[list[str], list[str]]:
        """Returns the cases that are gone, and those that are left for the next commit."""
        cases = self._store.cases
        deleted: list[str] = []
        for index, case_id in enumerate(case_ids):
            case = cases.recover(case_id)
            if not case or not self._is_spent(case, cutoff_ms):
                continue
            self._note_ending(case)
            if self._store.is_backed_up or not cases.delete_journal(case_id, JOURNAL_CHUNK):
                self._bar_redrives(case)
                return deleted, case_ids[index:]
            cases.delete(case)
            deleted.append(case_id)
        return deleted, []

    def _bar_redrives(self, case: Case) -> None:
        """With part of its journal gone, a redrive would repeat what it has committed."""
        if case.ending and case.ending.outlook != "futile":
            case.ending = case.ending._replace(outlook="futile")
            self._store.cases.save(case)

    def _note_ending(self, case: Case) -> None:
        ledger = self._store.table("intake")
        with suppress(Damaged):
            known = ledger.get(case.intake_key) if case.intake_key else None
            if known and case.ending and known[0] == case.id:
                ending = [case.ending.state, case.ending.outcome, case.ending.reason, case.shadowed]
                ledger.put(case.intake_key, LedgerRow(*known)._replace(ending=ending))

    def _is_spent(self, case: Case, cutoff_ms: int) -> bool:
        plant = self._plant
        may_redrive = plant.host.clock.wall_ms() - case.finished_ms < plant.conf.options.redrive_within_ms
        if case.state != "terminal" and any(self._store.cases.exists(waiter[0]) for waiter in case.waiters):
            return False  # its parent's redrive would need it
        return case.is_final and case.finished_ms <= cutoff_ms and not (case.awaited_ports and may_redrive)

    async def _prune_streams(self, pruned: set[str]) -> int:
        folder = self._plant.streams
        cases = self._store.cases
        old_ms = (time.time() - ORPHAN_S) * 1000
        unused = set()
        async for names in _chunks(iter(await asyncio.to_thread(os.listdir, folder))):
            for name in filter(_STREAM.fullmatch, names):
                if name[:32] in pruned or (born_ms(name) < old_ms and not cases.exists(name[:32])):
                    unused.add(name)
        handed_on = (case_id for state in STATES if state != "terminal" for case_id in cases.oldest(state))
        async for case_ids in _chunks(handed_on if unused else iter(())):
            for case_id in case_ids:
                with suppress(Damaged):
                    unused.difference_update(_STREAM.findall(encode(cases.input(case_id)[0]).decode()))
        return sum([await asyncio.to_thread(remove, folder / name) for name in unused])

    async def _prune_versions(self) -> int:
        plant = self._plant
        versions = self._store.table("versions")
        pinned = plant.pinned
        pinned.clear()  # so a case that takes a version from now on shows there
        await self._settled()
        users = {version: user for version, user in self._users.items() if version in self._versions_of(user)}
        unused = set(versions.digests()) - users.keys()
        async for case_ids in _chunks(self._store.cases.ids(None, None)):
            for case_id in case_ids:
                for version in unused & self._versions_of(case_id):
                    unused.remove(version)
                    users[version] = case_id
            if not unused:
                break
        self._users = users

        def delete() -> int:
            spent = unused - set(map(keys.short, pinned)) if plant.pinned is pinned else set()
            for version in spent:
                versions.delete(version)
            return len(spent)

        return await self._free(delete)

    def _versions_of(self, case_id: str) -> set[bytes]:
        case = self._readable(case_id)
        return {keys.short(case.route_version), keys.short(case.settings_version)} if case else set()


async def _chunks(items: Iterator[T]) -> AsyncIterator[list[T]]:
    while chunk := list(islice(items, CHUNK)):
        yield chunk
        await asyncio.sleep(0)


def remove_drafts(folder: Path, older_than_s: float = ORPHAN_S) -> int:
    """Removes the files under `folder` that a crash left half written, and counts them."""
    removed = 0
    for draft in folder.rglob(".draft-*"):
        with suppress(OSError):
            if not older_than_s or time.time() - draft.stat().st_mtime >= older_than_s:
                draft.unlink()
                removed += 1
    return removed
