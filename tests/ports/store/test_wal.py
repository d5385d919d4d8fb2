"""Commits that are in the write-ahead log alone: they are read, scanned, copied and recovered as any others."""

import asyncio
import os
import subprocess
import sys
from contextlib import closing, contextmanager
from random import Random

import pytest

from recloser.actors.model.store import Damaged, StoreDown
from recloser.actors.streams import durable_files
from recloser.ports.store import shard as shard_module
from recloser.ports.store import wal_file
from recloser.ports.store.committer import Committer
from recloser.ports.store.shard import Shard
from recloser.ports.store.wal import Wal
from recloser.ports.store.wal_file import WalFile


class Worker:
    """Shards that share a log, as a worker's do."""

    def __init__(self, folder, names="ab", log="log.wal", size=64 << 10, **options):
        self.log = WalFile(folder / log, size)
        committer = Committer()
        self.shards = [Shard(folder / f"{name}.mdb", committer, wal_file=self.log, **options) for name in names]

    async def commit(self, *batches):
        for shard, batch in zip(self.shards, batches, strict=False):
            for key, value in batch.items():
                shard.put(key, value)
        await asyncio.gather(*(shard.synced() for shard in self.shards))

    def close(self):
        for shard in self.shards:
            shard.close()
        self.log.close()


def contents(shard):
    return {key: value for key, value in shard.scan(b"") if not key.startswith(b"\0")}


def read(file):
    with closing(Shard(file)) as shard:
        return contents(shard)


def crash_with_three_logged(folder):
    async def scenario():
        with closing(Worker(folder)) as worker:
            await worker.commit({b"first": b"checkpointed"}, {b"first": b"checkpointed"})
            for name in (b"one", b"two", b"three"):
                await worker.commit({name: b"value-" + name}, {b"other": name})
                assert worker.shards[0].file.get(name) is None

    asyncio.run(scenario())


@pytest.mark.parametrize("quick_s", [1, -1], ids=["on the loop", "on threads"])
@pytest.mark.parametrize("seed", range(4))
def test_reads_scans_and_crashes_agree_with_a_dict(tmp_path, monkeypatch, seed, quick_s):
    monkeypatch.setattr(wal_file, "QUICK_S", quick_s)
    dice = Random(seed)
    models = [{}, {}]

    def some_key():
        return bytes([dice.choice(b"jkl"), dice.randrange(1, 90)])

    def check(shard, model):
        key = some_key()
        assert shard.get(key) == model.get(key)
        under = sorted((name[1:], value) for name, value in model.items() if name[:1] == key[:1])
        assert list(shard.scan(key[:1])) == under
        assert list(shard.scan(key[:1], key[1:])) == [item for item in under if item[0] >= key[1:]]
        assert list(shard.scan(key[:1], backwards=True)) == under[::-1]
        assert list(shard.scan(key[:1], key[1:], backwards=True)) == [i for i in under[::-1] if i[0] < key[1:]]

    async def one_life():
        logged = 0
        with closing(Worker(tmp_path, log=dice.choice(["one.wal", "two.wal"]), size=16 << 10)) as worker:
            for _ in range(dice.randrange(10, 60)):
                batches = [
                    {some_key(): dice.choice([None, dice.randbytes(100)]) for _ in range(dice.choice([0, 3, 20]))}
                    for _ in models
                ]
                await worker.commit(*batches)
                for shard, model, batch in zip(worker.shards, models, batches, strict=True):
                    for key, value in batch.items():
                        model.pop(key, None) if value is None else model.update({key: value})
                        logged += value is not None and shard.file.get(key) is None
                    check(shard, model)
            worker.shards[0].put(b"never committed", b"1")
        return logged

    for _ in range(5):
        assert asyncio.run(one_life())
        assert [read(tmp_path / "a.mdb"), read(tmp_path / "b.mdb")] == models


def test_a_round_of_several_shards_is_one_write(tmp_path, monkeypatch):
    writes = []
    pwrite = os.pwrite

    async def scenario():
        with closing(Worker(tmp_path, "abcd")) as worker:
            await worker.commit(*[{b"key": b"1"}] * 4)
            monkeypatch.setattr(os, "pwrite", lambda *given: writes.append(given) or pwrite(*given))
            await worker.commit(*[{b"key": b"2"}] * 4)

    asyncio.run(scenario())
    assert len(writes) == 1
    assert read(tmp_path / "d.mdb") == {b"key": b"2"}


def test_a_record_cut_off_by_a_crash_is_dropped_and_those_before_it_stay(tmp_path):
    crash_with_three_logged(tmp_path)
    log = tmp_path / "log.wal"
    log.write_bytes(log.read_bytes().replace(b"value-three", bytes(11)))
    assert list(read(tmp_path / "a.mdb")) == [b"first", b"one", b"two"]
    assert read(tmp_path / "b.mdb")[b"other"] == b"three"


@pytest.mark.parametrize(
    ("harm", "why"),
    [
        (lambda data: data.replace(b"value-two", b"value-twp"), "damaged record"),
        (lambda data: b"x" + data[1:] if data[:1] != b"x" else b"y" + data[1:], "damaged record"),
        (lambda data: data[:100], "cut short"),
        (None, "cannot be read"),
    ],
    ids=["a value", "a marker", "cut short", "deleted"],
)
def test_a_damaged_log_is_named_and_never_passed_over(tmp_path, harm, why):
    crash_with_three_logged(tmp_path)
    log = tmp_path / "log.wal"
    log.write_bytes(harm(log.read_bytes())) if harm else log.unlink()
    with pytest.raises(Damaged, match=f"log.wal.*{why}"):
        read(tmp_path / "a.mdb")


def test_a_log_is_not_overwritten_while_a_shard_that_is_down_has_records_in_it(tmp_path):
    crash_with_three_logged(tmp_path)

    async def scenario():
        with closing(Worker(tmp_path)) as worker:
            stuck, busy = worker.shards
            stuck.write = lambda applied: applied() or "no space left"
            for number in range(100):
                busy.put(b"other", bytes([number]) * 3000)
                await busy.synced()
            assert stuck.down

    asyncio.run(scenario())
    assert read(tmp_path / "a.mdb")[b"three"] == b"value-three"
    assert read(tmp_path / "b.mdb")[b"other"] == bytes([99]) * 3000


@pytest.mark.parametrize("error", [OSError(5, "Input/output error"), MemoryError("Input/output error")])
def test_a_failed_append_fails_its_round_and_loses_nothing_acknowledged(tmp_path, monkeypatch, error):
    monkeypatch.setattr(shard_module, "PROBE_EVERY_S", 0.01)

    def failing(*_):
        raise error

    async def scenario():
        with closing(Worker(tmp_path)) as worker:
            await worker.commit({b"a": b"1"}, {b"a": b"1"})
            await worker.commit({b"b": b"1"}, {b"b": b"1"})
            with monkeypatch.context() as patch, pytest.raises(StoreDown, match="Input/output"):
                patch.setattr(os, "pwrite", failing)
                await worker.commit({b"lost": b"1"}, {b"lost": b"1"})
            assert all(shard.down for shard in worker.shards)
            while any(shard.down for shard in worker.shards):
                await asyncio.sleep(0.005)
            for key in (b"c", b"d"):
                await worker.commit({key: b"1"}, {key: b"1"})

    asyncio.run(scenario())
    assert list(read(tmp_path / "a.mdb")) == list(read(tmp_path / "b.mdb")) == [b"a", b"b", b"c", b"d"]


def test_a_checkpoint_that_lands_though_it_reports_failure_is_kept_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_module, "PROBE_EVERY_S", 0.01)

    async def scenario():
        with closing(Worker(tmp_path, "a")) as worker:
            [shard] = worker.shards
            await worker.commit({b"case": b"new"})
            await worker.commit({b"case": b"queued"})
            writing = shard.file.writing

            @contextmanager
            def failing_afterwards(*given):
                with writing(*given) as transaction:
                    yield transaction
                raise OSError(5, "Input/output error")

            with monkeypatch.context() as patch, pytest.raises(StoreDown):
                patch.setattr(shard_module, "CHECKPOINT_KEYS", 0)
                patch.setattr(shard.file, "writing", failing_afterwards)
                await worker.commit({b"case": b"done", b"index": b"done"})
            while shard.down:
                await asyncio.sleep(0.005)

    asyncio.run(scenario())
    assert read(tmp_path / "a.mdb") == {b"case": b"done", b"index": b"done"}


def test_a_new_log_is_not_used_until_its_folder_is_synced(tmp_path, monkeypatch):
    def failing(_):
        raise OSError(5, "Input/output error")

    async def scenario():
        with closing(Worker(tmp_path, "a")) as worker:
            for key in (b"a", b"b", b"c"):
                await worker.commit({key: b"1"})

    monkeypatch.setattr(durable_files, "sync_folder", failing)
    asyncio.run(scenario())
    (tmp_path / "log.wal").unlink()  # as a power cut may
    assert list(read(tmp_path / "a.mdb")) == [b"a", b"b", b"c"]


def test_a_reader_that_checkpoints_keep_overtaking_reports_no_damage(tmp_path, monkeypatch):
    crash_with_three_logged(tmp_path)
    checkpoint = """
import asyncio, pathlib, sys
from tests.ports.store.test_wal import Worker

async def write():
    worker = Worker(pathlib.Path(sys.argv[1]))
    await worker.commit({b"later": b"1"})

asyncio.run(write())
"""
    turns = iter(range(3))
    read_log = Wal.read

    def overtaken(folder, note):
        if next(turns, None) is None:
            return read_log(folder, note)
        subprocess.run([sys.executable, "-c", checkpoint, folder], check=True)
        raise Damaged("its first records are overwritten")

    monkeypatch.setattr(Wal, "read", overtaken)
    assert list(read(tmp_path / "a.mdb")) == [b"first", b"later", b"one", b"three", b"two"]


def test_the_size_limit_holds_and_a_full_shard_can_be_freed(tmp_path):
    async def scenario():
        with closing(Worker(tmp_path, "a", map_bytes=4 << 20, sync=False)) as worker:
            [shard] = worker.shards
            kept = []
            with pytest.raises(StoreDown, match="map_bytes"):
                while True:
                    await worker.commit({(key := b"k" + len(kept).to_bytes(2)): bytes(3000)})
                    kept.append(key)
            assert list(contents(shard)) == kept
            await shard.free(lambda: [shard.put(key, None) for key in kept[:100]])
            assert list(contents(shard)) == kept[100:]

    asyncio.run(scenario())


def test_a_quiet_shard_makes_a_checkpoint_and_a_finished_one_needs_no_log(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_module, "CHECKPOINT_S", 0.01)

    async def scenario():
        with closing(Worker(tmp_path, "a")) as worker:
            [shard] = worker.shards
            await worker.commit({b"a": b"1"})
            await worker.commit({b"b": b"1"})
            async with asyncio.timeout(10):
                while not shard.file.get(b"b"):
                    await asyncio.sleep(0.005)
            await worker.commit({b"c": b"1"})
            await shard.finish()

    asyncio.run(scenario())
    (tmp_path / "log.wal").unlink()
    assert list(read(tmp_path / "a.mdb")) == [b"a", b"b", b"c"]


WRITER = """
import asyncio, itertools, pathlib, sys
from tests.ports.store.test_wal import Worker

async def write():
    worker = Worker(pathlib.Path(sys.argv[1]), size=16 << 10)
    for number in itertools.count(1):
        value = number.to_bytes(4)
        await worker.commit({b"last": value, b"n" + value: bytes(300)}, {b"last": value})
        if number % 5 == 0:
            print(number, flush=True)

asyncio.run(write())
"""


def test_a_reader_and_a_copy_beside_the_owner_hold_all_that_was_acknowledged_and_no_gap(tmp_path):
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE) as writer:
        try:
            for turn in range(60):
                acknowledged = int(writer.stdout.readline())
                acknowledged = max([acknowledged, *map(int, writer.stdout.peek().split()[:-1])])
                with closing(Shard(tmp_path / "a.mdb")) as reader:
                    seen = contents(reader)
                    reader.copy_to(tmp_path / f"copy-{turn}.mdb")
                copied = read(tmp_path / f"copy-{turn}.mdb")
                assert acknowledged <= int.from_bytes(seen[b"last"]) == len(seen) - 1
                assert len(seen) - 1 <= int.from_bytes(copied[b"last"]) == len(copied) - 1
        finally:
            writer.kill()
