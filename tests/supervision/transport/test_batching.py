"""When a frame or a commit waits for others to go with it."""

import asyncio
from contextlib import closing

from recloser.ports.store.committer import FULL_ROUND, Committer
from recloser.ports.store.shard import Shard
from recloser.supervision.transport.batching import LONGEST_S, linger_s


def test_only_a_busy_process_waits_and_never_for_long():
    assert linger_s(in_hand=1, last_batch=1) == linger_s(in_hand=10, last_batch=10) == 0
    assert linger_s(in_hand=10_000, last_batch=2) == 0  # they wait on slow ports, or in one serial line
    assert 0 < linger_s(in_hand=50, last_batch=25) < linger_s(in_hand=10_000, last_batch=5000) == LONGEST_S


def test_a_committer_tells_how_many_waited_for_its_last_round(tmp_path):
    told = []

    async def write():
        committer = Committer(lambda last_batch: told.append(last_batch) or 0)
        with closing(Shard(tmp_path / "a", committer)) as a, closing(Shard(tmp_path / "b", committer)) as b:
            for waiters in [a, a, b], [b], [a]:
                for shard in waiters:
                    shard.put(b"key", b"value")
                await asyncio.gather(*(shard.synced() for shard in waiters))

    asyncio.run(write())
    assert list(dict.fromkeys(told)) == [0, 3, 1]


def test_a_full_round_waits_for_no_more(tmp_path):
    async def write():
        with closing(Shard(tmp_path / "a", Committer(lambda _: 3600))) as shard:
            shard.put(b"key", b"value")
            waiting = [shard.synced() for _ in range(FULL_ROUND - 1)]
            assert not (await asyncio.wait(waiting, timeout=0.05))[0]
            await asyncio.wait_for(asyncio.gather(shard.synced(), *waiting), 30)

    asyncio.run(write())
