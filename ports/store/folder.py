"""The data folder: its layout, its format version and its locks."""

import fcntl
import json
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path

import lmdb

from recloser.actors.clock import Clock
from recloser.actors.files import make_folder, sync_folder, write_durably
from recloser.ports.store.committer import Committer
from recloser.ports.store.keys import FORMAT_VERSION
from recloser.ports.store.shard import Shard

SHARDS = 8
CONTROL = "control"
"""The environment that holds tokens, the audit log and the node's own alerts."""
MANIFEST = "backup.ndjson"
"""Marks a backup. No node runs on a folder that has one, since its plants would not be paused."""


class FolderError(Exception):
    """The data folder cannot be used. The message says why."""


class DataFolder:
    def __init__(self, path: Path) -> None:
        """Opens a folder that exists."""
        self.path = path.resolve()
        try:
            stamp = json.loads((self.path / "format.json").read_bytes())
            version, self.shards = int(stamp["version"]), int(stamp["shards"])
        except (FileNotFoundError, NotADirectoryError):
            raise FolderError(f"{path} is not a Recloser data folder; name one with --data") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FolderError(f"{path}/format.json cannot be read: {error}") from None
        if version > FORMAT_VERSION:
            raise FolderError(
                f"{path} has store format {version}, and this release reads up to {FORMAT_VERSION}; upgrade"
            )

    @classmethod
    def claim(cls, path: Path) -> "tuple[DataFolder, int]":
        """Makes the folder if need be, and locks it until the returned descriptor is closed or the process ends."""
        try:
            make_folder(path.resolve())
            lock = take_lock(path / "node.lock", wait_s=0.3)
            if lock is None:
                raise FolderError(f"another node is running on {path}; stop it, or choose another folder with --data")
            if (path / MANIFEST).exists():
                raise FolderError(f"{path} is a backup, or a restore that did not finish; use `recloser restore`")
            if not (path / "format.json").exists():
                _lay_out(path)
            folder = cls(path)
        except (OSError, lmdb.Error) as error:
            why = getattr(error, "strerror", error)
            raise FolderError(f"{path} cannot be used as the data folder: {why}") from None
        for file in folder.files:
            if not file.exists() or not file.stat().st_size:  # LMDB would start afresh without a word
                raise FolderError(f"{file} is missing or empty; restore a backup into a new folder")
        return folder, lock

    @property
    def files(self) -> list[Path]:
        """Every LMDB environment."""
        return [self.file_of(shard) for shard in (*range(self.shards), CONTROL)]

    def belong_to(self, node: str | None) -> None:
        """Once in a fleet, a folder runs only under its name: alone, it would start afresh the plants it gave away."""
        file = self.path / "node.name"
        if not file.exists() and node:
            write_durably(file, node.encode())
        elif file.exists() and (name := file.read_text().strip()) != node:
            raise FolderError(f"{self.path} belongs to a fleet; serve it with --node {name} and --join")

    def shard_of(self, plant_id: str) -> int:
        return zlib.crc32(plant_id.encode()) % self.shards

    def file_of(self, shard: int | str) -> Path:
        return _file_of(self.path, shard)

    def own(self, shard: int | str, committer: Committer, map_bytes: int) -> Shard:
        """Opens a shard for writing. The lock is this process's until it ends, and waits out a dying predecessor."""
        if take_lock(self.file_of(shard).with_suffix(".owner"), wait_s=10) is None:
            raise FolderError(f"another process still owns {self.file_of(shard)}")
        return Shard(self.file_of(shard), committer, map_bytes=map_bytes)

    def clock(self) -> Clock:
        """A clock that every start within one boot of the machine agrees on."""
        boot, file = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), self.path / "clock"
        try:
            noted_boot, offset_s = file.read_text().split()
            if noted_boot == boot:
                return Clock(float(offset_s))
        except (OSError, ValueError):
            pass
        clock = Clock(time.time() - time.monotonic())
        with suppress(OSError):  # a full disk must not keep the node from starting
            file.write_text(f"{boot} {clock.offset_s}")
        return clock


def take_lock(path: Path, wait_s: float = 0) -> int | None:
    """`lockf`, since a forked child would inherit a `flock`, and keep it as an orphan."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + wait_s
    while True:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except (BlockingIOError, PermissionError):
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
            time.sleep(0.01)


def _file_of(folder: Path, shard: int | str) -> Path:
    return folder / "store" / f"{shard if isinstance(shard, str) else f'shard-{shard}'}.mdb"


def _lay_out(path: Path) -> None:
    path.chmod(0o700)
    make_folder(path / "store")
    for shard in (*range(SHARDS), CONTROL):
        made = Shard(_file_of(path, shard), Committer())
        made.env.sync(True)
        made.close()
    sync_folder(path / "store")
    write_durably(path / "format.json", json.dumps({"version": FORMAT_VERSION, "shards": SHARDS}).encode())
