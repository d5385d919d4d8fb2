import asyncio
import fcntl
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from recloser.actors.model.clock import Clock
from recloser.actors.model.store import StoreDown
from recloser.ports.store import lmdb_file
from recloser.ports.store import shard as shard_module
from recloser.ports.store.committer import Committer
from recloser.ports.store.keys import LAST_COMMIT
from recloser.ports.store.plant import LmdbPlantStore
from recloser.ports.store.shard import Shard


@pytest.fixture
def with_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_module, "PROBE_EVERY_S", 0.01)

    async def opened(scenario, **options):
        with closing(Shard(tmp_path / "shard.mdb", Committer(), **{"sync": False} | options)) as shard:
            await asyncio.wait_for(scenario(shard), 60)

    return lambda scenario, **options: asyncio.run(opened(scenario, **options))


async def recovered(shard):
    while shard.down:
        await asyncio.sleep(0.005)


async def rewrite(shard, times):
    for number in range(times):
        shard.get(b"key")
        shard.put(b"key", bytes([number % 256]) * 3000)
        await shard.synced()
    return shard.file.env.info()["last_pgno"]


def test_what_was_written_and_read_does_not_stay_resident(with_shard):
    async def scenario(shard):
        for number in range(400):
            shard.put(key := number.to_bytes(4), value := os.urandom(100_000))
            await shard.synced()
            assert shard.get(key) == value
        assert (
            sum(found.rss for found in psutil.Process().memory_maps() if found.path == shard.file.env.path()) < 10 << 20
        )

    with_shard(scenario)


def test_a_full_map_loses_nothing_acknowledged_and_can_be_freed(with_shard):
    async def scenario(shard):
        kept = []
        with pytest.raises(StoreDown, match="map_bytes"):
            while True:
                shard.put(key := b"k" + len(kept).to_bytes(4), bytes(20_000))
                await shard.synced()
                kept.append(key)
        assert [b"k" + name for name, _ in shard.scan(b"k")] == kept
        with pytest.raises(StoreDown):
            shard.put(b"more", b"")
        probes = shard.commits + 3
        while shard.commits < probes:
            await asyncio.sleep(0.005)
        assert shard.down
        await shard.free(lambda: [shard.put(key, None) for key in kept[1:]])
        await recovered(shard)
        shard.put(b"more", b"1")
        await shard.synced()
        assert [key for key, _ in shard.scan(b"")] == [LAST_COMMIT, kept[0], b"more"]

    with_shard(scenario, map_bytes=4 << 20)


def test_the_map_grows_with_the_file_for_its_writer_and_a_reader(with_shard, tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_file, "MAP_STEP_BYTES", 64 << 10)
    read = (
        "import pathlib, sys; "
        "from recloser.ports.store import lmdb_file, shard; lmdb_file.MAP_STEP_BYTES = 64 << 10; "
        "reader = shard.Shard(pathlib.Path(sys.argv[1])); print(flush=True); input(); "
        "reader.file.drop_snapshot(); print(len(reader.get(b'last')))"
    )

    async def scenario(shard):
        await rewrite(shard, 1)
        assert shard.file.env.info()["map_size"] < 4 << 20
        command = [sys.executable, "-c", read, tmp_path / "shard.mdb"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
            reader.stdout.readline()
            for _ in range(5000):  # long keys and no values, so that the batch's own size says little
                shard.put(os.urandom(500), b"")
            await shard.synced()
            shard.put(b"last", bytes(8 << 20))
            await shard.synced()
            assert int(reader.communicate(b"\n")[0]) == 8 << 20

    with_shard(scenario)


def test_its_own_reads_pin_no_old_pages(with_shard):
    async def scenario(shard):
        await rewrite(shard, 1)
        next(unfinished_scan := shard.scan(b"k"))
        assert await rewrite(shard, 300) < 40
        assert not list(unfinished_scan)

    with_shard(scenario)


def test_the_file_stops_growing_once_a_reader_is_killed(with_shard, tmp_path):
    read = (
        "import lmdb, sys; t = lmdb.open(sys.argv[1], subdir=False, readonly=True).begin(); print(flush=True); input()"
    )

    async def scenario(shard):
        idle = await rewrite(shard, 5)
        command = [sys.executable, "-c", read, tmp_path / "shard.mdb"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
            reader.stdout.readline()
            assert await rewrite(shard, 50) > idle + 50
            reader.kill()
        settled = await rewrite(shard, 100)
        assert await rewrite(shard, 300) < settled + 20
        assert shard.get(b"key")

    with_shard(scenario)


def test_it_recovers_from_a_failed_write_of_the_root_page(with_shard, tmp_path):
    async def scenario(shard):
        await rewrite(shard, 1)
        file = (tmp_path / "shard.mdb").resolve()
        own = [int(link.name) for link in Path("/proc/self/fd").iterdir() if link.resolve() == file]
        (root_writer,) = [number for number in own if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_DSYNC]
        with file.open("rb") as unwritable:
            os.dup2(unwritable.fileno(), root_writer)
        shard.put(b"lost", b"1")
        with pytest.raises(StoreDown):
            await shard.synced()
        assert shard.get(b"key")
        await recovered(shard)
        assert shard.get(b"lost") is None
        await rewrite(shard, 1)

    with_shard(scenario, sync=True)


def test_names_of_any_length_and_plants_that_look_alike_stay_distinct(with_shard):
    names = ["", "x" * 512, "x" * 10_000, "x" * 10_001, "🔥", "../x", "c", "b:c", "\0", "\ud800"]
    pairs = [(plant, name) for plant in ("a", "a:b") for name in names]

    async def scenario(shard):
        for number, (plant, name) in enumerate(pairs):
            LmdbPlantStore(shard, plant, Clock(0)).table("state").put(name, number)
        await shard.synced()
        found = [LmdbPlantStore(shard, plant, Clock(0)).table("state").get(name) for plant, name in pairs]
        assert found == list(range(len(pairs)))

    with_shard(scenario)
