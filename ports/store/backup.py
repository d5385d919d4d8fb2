"""Backup and restore. A backup is a copy of the data folder, with a manifest of each file's digest."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import orjson

from recloser.actors.model.values import Json
from recloser.actors.streams.durable_files import make_folder, sync_file, sync_folder

from . import keys, packing
from .checksums import with_checksum
from .committer import Committer
from .folder import CONTROL, MANIFEST, DataFolder, FolderError, take_lock
from .plant import plants_in
from .shard import Shard

_LEFT_OUT = ("store/*", "store.new/*", "node.lock", "clock", "thespian.log*", "*/.draft-*", ".draft-*")
"""What is copied another way, or means something only to the processes that made it."""


class Restored(NamedTuple):
    paused: list[str]
    """Every plant."""
    revoked_tokens: int


def back_up(folder: DataFolder, target: Path) -> dict[str, int]:
    """Each shard is copied as of one instant, and before the files, so that every file that it names is there."""
    if (folder.path / MANIFEST).exists():
        raise FolderError(f"{folder.path} is itself a backup; copy it as any folder")
    folder.require_own_data("back that up with --fleet URL")
    target = _made_empty(target, apart_from=folder.path)
    totals = {"files": 0, "bytes": 0}
    with (target / MANIFEST).open("wb") as manifest:
        for path in chain(_copy_shards(folder, target), _copy_files(folder.path, target)):
            manifest.write(orjson.dumps({"path": str(path.relative_to(target)), "sha256": _digest(path)}) + b"\n")
            totals["files"] += 1
            totals["bytes"] += path.stat().st_size
        manifest.flush()
        _sync_tree(target)
        manifest.write(orjson.dumps(totals) + b"\n")  # its last line says that the backup is whole
        manifest.flush()
        sync_file(manifest.fileno())
    return totals


def restore(backup: Path, data: Path, *, keep_tokens: bool = False) -> Restored:
    """A backup cannot know which tokens were revoked or replaced after it, so by default none of its tokens works."""
    if not (backup / MANIFEST).is_file():
        raise FolderError(f"{backup} is not a backup: it has no {MANIFEST}")
    if flaw := next(flaws_of(backup), None):
        raise FolderError(f"{backup} cannot be restored: {flaw}")
    DataFolder(backup)
    data = _made_empty(data, apart_from=backup.resolve())
    if (lock := take_lock(data / "node.lock")) is None:
        raise FolderError(f"a node is starting on {data}")
    try:
        for name in (MANIFEST, *(line["path"] for line in _lines(backup) if "path" in line)):
            _copy(backup / name, data / name)
        folder = DataFolder(data)
        folder.migrate()
        paused = [plant_id for shard in range(folder.shards) for plant_id in _pause_all(folder.file_of(shard))]
        revoked_tokens = 0
        if not keep_tokens:
            (data / "admin.token").unlink(missing_ok=True)  # the first start writes another
            revoked_tokens = _revoke_all(folder.file_of(CONTROL))
        _sync_tree(data)
        (data / MANIFEST).unlink()
        sync_folder(data)
    finally:
        os.close(lock)
    return Restored(sorted(paused), revoked_tokens)


def flaws_of(backup: Path) -> Iterator[str]:
    """Where a backup differs from its manifest."""
    whole = False
    for number, line in enumerate(_lines(backup)):
        whole = line.get("files") == number
        if (name := line.get("path")) is None:
            continue
        if Path(name).is_absolute() or ".." in Path(name).parts:
            yield f"the manifest names {name}, which is outside the backup"
        elif not (backup / name).is_file():
            yield f"{name} is missing"
        elif _digest(backup / name) != line.get("sha256"):
            yield f"{name} has changed since the backup was made"
    if not whole:
        yield "the backup did not finish, or its manifest is damaged"


def _lines(backup: Path) -> Iterator[dict[str, Json]]:
    with (backup / MANIFEST).open("rb") as manifest, suppress(orjson.JSONDecodeError):  # it then lacks its last line
        yield from (line for line in map(orjson.loads, manifest) if isinstance(line, dict))


def _made_empty(folder: Path, apart_from: Path) -> Path:
    if folder.resolve().is_relative_to(apart_from):
        raise FolderError(f"{folder} is inside {apart_from}; choose a folder outside it")
    make_folder(folder.resolve())
    if any(entry.name != "lost+found" for entry in folder.iterdir()):
        raise FolderError(f"{folder} is not empty, and nothing is ever overwritten; move it away or choose another")
    folder.chmod(0o700)
    return folder.resolve()


def _copy_shards(folder: DataFolder, target: Path) -> Iterator[Path]:
    (target / "store").mkdir()
    for source in folder.files:
        copy = target / "store" / source.name
        with closing(Shard(source)) as shard:
            shard.copy_to(copy)
        yield copy


def _copy_files(source: Path, target: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(source, followlinks=True):
        for path in (Path(parent, name).relative_to(source) for name in names):
            if not any(fnmatch(str(path), pattern) for pattern in _LEFT_OUT) and (source / path).is_file():
                with suppress(FileNotFoundError):  # pruned just now
                    yield _copy(source / path, target / path)


def _copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)
    return target


def _pause_all(file: Path) -> list[str]:
    with closing(Shard(file, Committer())) as shard:
        plants = list(plants_in(shard, with_cases=False))
        with shard.file.env.begin(write=True) as transaction:
            for plant_id in plants:
                key = keys.plant_prefix(plant_id) + keys.TABLES["plant"] + keys.short("paused")
                transaction.put(key, with_checksum(key, packing.pack(True)))
    return plants


def _revoke_all(file: Path) -> int:
    prefix = keys.plant_prefix("node") + keys.TABLES["tokens"]
    now_ms = int(time.time() * 1000)
    with closing(Shard(file, Committer())) as control:
        tokens = {prefix + name: packing.unpack(data) for name, data in control.scan(prefix)}
        live = {key: token for key, token in tokens.items() if not token["revoked_ms"]}
        with control.file.env.begin(write=True) as transaction:
            for key, token in live.items():
                transaction.put(key, with_checksum(key, packing.pack(token | {"revoked_ms": now_ms})))
    return len(live)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync_tree(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for name in (*names, "."):
            if name != "node.lock":  # closing any descriptor of it would drop this process's lock
                sync_folder(Path(parent, name))
