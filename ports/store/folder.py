"""The data folder: its layout, its format version and its locks."""

import fcntl
import json
import math
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import lmdb

from recloser.actors.host.crash_points import reach
from recloser.actors.model.clock import Clock
from recloser.actors.model.errors import RecloserError
from recloser.actors.model.store import Damaged
from recloser.actors.streams.durable_files import make_folder, sync_folder, write_durably

from .. import linux
from .committer import Committer
from .file_check import check_file
from .keys import FORMAT_VERSION
from .migration import migrate_file
from .shard import Shard
from .wal_file import WalFile

FEWEST_SHARDS = 8
CONTROL = "control"
"""The environment that holds tokens, the audit log and the node's own alerts."""
MANIFEST = "backup.ndjson"
"""Marks a backup. No node runs on a folder that has one, since its plants would not be paused."""
MEMBERSHIP = "fleet.json"
_MIGRATED = "store.new"


class FolderError(RecloserError):
    """The data folder cannot be used. The message says why."""


class DataFolder:
    def __init__(self, path: Path) -> None:
        """Opens a folder that exists."""
        self.path = path.resolve()
        try:
            stamp = json.loads((self.path / "format.json").read_bytes())
            self.version = int(stamp["version"])
            self.shards = int(stamp["shards"])
        except (FileNotFoundError, NotADirectoryError):
            raise FolderError(f"{path} is not a Recloser data folder; name one with --data") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FolderError(f"{path}/format.json cannot be read: {error}") from None
        if self.version > FORMAT_VERSION:
            raise FolderError(
                f"{path} has store format {self.version}, and this release reads up to {FORMAT_VERSION}; upgrade"
            )

    @classmethod
    def claim(cls, path: Path, workers: int = 1) -> "tuple[DataFolder, int]":
        """Makes the folder if need be, and locks it until the returned descriptor is closed or the process ends."""
        try:
            make_folder(path.resolve())
            lock = take_lock(path / "node.lock", wait_s=0.3)
            if lock is None:
                raise FolderError(f"another node is running on {path}; stop it, or choose another folder with --data")
            if (path / MANIFEST).exists():
                raise FolderError(f"{path} is a backup, or a restore that did not finish; use `recloser restore`")
            if not (path / "format.json").exists():
                _lay_out(path, workers)
            folder = cls(path)
        except (OSError, lmdb.Error) as error:
            why = getattr(error, "strerror", error)
            raise FolderError(f"{path} cannot be used as the data folder: {why}") from None
        for file in folder.files:
            if not file.exists():  # LMDB would start afresh without a word
                raise FolderError(f"{file} is missing; restore a backup into a new folder")
        folder.migrate()
        try:
            check_file(folder.file_of(CONTROL))
        except Damaged as error:
            raise FolderError(f"{error}; restore a backup into a new folder") from None
        return folder, lock

    def migrate(self) -> None:
        """Brings a folder that this process has locked to the present format.

        The new files are written beside the old. Writing `format.json` is the commit: before it, a kill leaves the old
        store as it was, and after it, the next call goes on moving the new files into place.
        """
        migrated = self.path / _MIGRATED
        try:
            if self.version < FORMAT_VERSION:
                shutil.rmtree(migrated, ignore_errors=True)
                self._write_migrated(migrated)
                reach("migration.before_commit")
                _stamp(self.path, self.shards)
                self.version = FORMAT_VERSION
                reach("migration.after_commit")
            if migrated.exists():
                for file in sorted(migrated.iterdir()):
                    (self.path / "store" / f"{file.name}-lock").unlink(missing_ok=True)
                    file.replace(self.path / "store" / file.name)
                    reach("migration.while_replacing")
                sync_folder(self.path / "store")
                migrated.rmdir()
        except (OSError, lmdb.Error, Damaged) as error:
            if self.version < FORMAT_VERSION:
                shutil.rmtree(migrated, ignore_errors=True)
            why = getattr(error, "strerror", None) or error
            raise FolderError(f"{self.path} cannot be brought to store format {FORMAT_VERSION}: {why}") from None

    @contextmanager
    def readable(self) -> Iterator["DataFolder"]:
        """The store in the present format, for a command that must not change the folder."""
        if self.version == FORMAT_VERSION:
            yield self
            return
        with tempfile.TemporaryDirectory(prefix="recloser-") as scratch:
            try:
                self._write_migrated(Path(scratch, "store"))
            except (OSError, lmdb.Error, Damaged) as error:
                raise FolderError(f"{self.path} cannot be read: {error}") from None
            _stamp(Path(scratch), self.shards)
            yield DataFolder(Path(scratch))

    def _write_migrated(self, folder: Path) -> None:
        make_folder(folder)
        for file in self.files:
            migrate_file(file, folder / file.name)
        sync_folder(folder)

    @property
    def files(self) -> list[Path]:
        """Every LMDB environment."""
        return [self.file_of(shard) for shard in (*range(self.shards), CONTROL)]

    def membership(self) -> dict[str, Any]:
        """What was noted when the folder joined a fleet. It is empty if it has not."""
        file = self.path / MEMBERSHIP
        try:
            return dict(json.loads(file.read_bytes())) if file.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise FolderError(f"{file} cannot be read: {error}") from None

    def belong_to(self, node: str | None) -> None:
        """Once in a fleet, a folder runs only under its name: alone, it would run plants that went on elsewhere."""
        earlier = self.path / "node.name"  # of release 0.1
        name = self.membership().get("node") or (earlier.exists() and earlier.read_text().strip())
        if name and name != node:
            raise FolderError(f"{self.path} belongs to a fleet; serve it with --fleet URL and --node {name}")

    def require_own_data(self, instead: str) -> None:
        """For a command that reads the shards, which in a fleet's folder hold nothing that is current."""
        if self.membership():
            raise FolderError(f"{self.path} belongs to a fleet, whose data is in PostgreSQL; {instead}")

    def shard_of(self, plant_id: str) -> int:
        return zlib.crc32(plant_id.encode()) % self.shards

    def file_of(self, shard: int | str) -> Path:
        file = _file_of(self.path, shard)
        on_its_way = self.path / _MIGRATED / file.name
        return on_its_way if self.version == FORMAT_VERSION and on_its_way.exists() else file

    def own(
        self, shard: int | str, committer: Committer, map_bytes: int, clock: Clock, wal_file: WalFile | None = None
    ) -> Shard:
        """Opens a shard for writing. The lock is this process's until it ends, and waits out a dying predecessor."""
        if take_lock(self.file_of(shard).with_suffix(".owner"), wait_s=10) is None:
            raise FolderError(f"another process still owns {self.file_of(shard)}")
        return Shard(self.file_of(shard), committer, map_bytes=map_bytes, wal_file=wal_file, now_ms=clock.now_ms)

    def wal_file_of(self, worker: int, workers: int) -> WalFile:
        """Its name holds the number of workers, so that whoever writes it has all the shards that it holds."""
        return WalFile(self.path / "store" / f"worker-{worker}-of-{workers}.wal")

    @property
    def has_clock(self) -> bool:
        """A restored folder has none until it is used."""
        return (self.path / "clock").exists()

    def clock(self) -> Clock:
        """A clock that every start within one boot of the machine agrees on, and that never goes back.

        After a reboot it starts from the wall clock. Were that behind the last commit, every wait would be prolonged.
        """
        boot = boot_id()
        file = self.path / "clock"
        offset_s = time.time() - time.monotonic()
        with suppress(OSError, ValueError):
            noted_boot, noted_s = file.read_text().split()
            if noted_boot == boot:
                offset_s = float(noted_s)
        offset_s = max(offset_s, self.last_commit_ms() / 1000 - time.monotonic())
        with suppress(OSError):  # a full disk must not keep the node from starting
            write_durably(file, f"{boot} {offset_s}".encode())
        return Clock(offset_s)

    def last_commit_ms(self) -> int:
        latest_ms = 0
        for file in self.files:
            with suppress(Damaged, lmdb.Error), closing(Shard(file)) as shard:  # its worker tells of the damage
                latest_ms = max(latest_ms, shard.last_commit_ms)
        return latest_ms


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


def boot_id() -> str:
    if known := linux.boot_id():
        return known
    import psutil

    return str(psutil.boot_time())  # it moves when the wall clock is set, which then passes for a reboot


def _file_of(folder: Path, shard: int | str) -> Path:
    name = shard if isinstance(shard, str) else f"shard-{shard}"
    return folder / "store" / f"{name}.mdb"


def _lay_out(path: Path, workers: int) -> None:
    """Each of the workers gets as many shards as the others."""
    shards = math.ceil(FEWEST_SHARDS / workers) * workers
    path.chmod(0o700)
    make_folder(path / "store")
    for shard in (*range(shards), CONTROL):
        file = _file_of(path, shard)
        if file.exists() and not file.stat().st_size:  # from a first start that was killed
            file.unlink()
        made = Shard(file, Committer())
        made.file.env.sync(True)
        made.close()
    sync_folder(path / "store")
    _stamp(path, shards)


def _stamp(path: Path, shards: int) -> None:
    write_durably(path / "format.json", json.dumps({"version": FORMAT_VERSION, "shards": shards}).encode())
