"""Fills a data folder with finished cases, through the store's own code, far faster than a node would."""

import asyncio
import os
from contextlib import closing

from benchmarks import workload
from recloser.actors.model.cases import Case, Ending, failure
from recloser.actors.model.entries import CallResult
from recloser.actors.model.outcomes import Error
from recloser.actors.model.values import digest, encode
from recloser.ports.store.committer import InlineCommitter
from recloser.ports.store.folder import DataFolder
from recloser.ports.store.plant import LmdbPlantStore
from recloser.ports.store.shard import Shard

COMMIT_EVERY = 5000
FAILED_EVERY = 101


def fill(data, plants, cases):
    """Spreads `cases` over the plant ids, a millisecond apart, each with a journal and a key. Returns one id."""
    folder, lock = DataFolder.claim(data)
    try:
        first_ms = folder.clock().wall_ms() - cases
        for number in range(folder.shards):
            asyncio.run(_fill_shard(folder, number, plants, cases, first_ms))
    finally:
        os.close(lock)
    return _case_id(first_ms, cases // 2)


def _case_id(first_ms, number):
    return f"{(first_ms + number) * 1_000_000:016x}{digest(number).hex()[:16]}"


def key_of(number):
    return f"A-{number}"


async def _fill_shard(folder, number, plants, cases, first_ms):
    with closing(Shard(folder.file_of(number), InlineCommitter(), sync=False)) as shard:
        clock, written = folder.clock(), 0
        for place, plant_id in enumerate(plants):
            if folder.shard_of(plant_id) == number:
                store, body = LmdbPlantStore(shard, plant_id, clock), encode(workload.finding("filled", plant_id))
                for n in range(place, cases, len(plants)):
                    _add(store, _case_id(first_ms, n), key_of(n), first_ms + n, body, failed=n % FAILED_EVERY == 0)
                    if (written := written + 1) % COMMIT_EVERY == 0:
                        await shard.synced()
        await shard.synced()
        shard.file.env.sync(True)


def _add(store, case_id, key, at_ms, body, failed):
    case = Case(case_id, "reference", correlation_id=case_id, size=len(body), created_ms=at_ms, finished_ms=at_ms + 5)
    case.phase = "final"
    case.label = key
    case.intake_key = digest([case.route, key])
    case.ending = (
        failure(Error("http_503", "", "retryable", "sink", 503)) if failed else Ending("terminal", "completed")
    )
    store.cases.save_input(case_id, body, {})
    store.cases.save(case)
    store.table("intake").put(case.intake_key, [case_id, bytes(16)])
    for path, port in enumerate(workload.STEPS):
        store.journal.write(case_id, str(path), CallResult(port, 1, at_ms, "ok", 1), bytes(8))
