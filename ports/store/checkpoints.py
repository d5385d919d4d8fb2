"""Where a shard's LMDB file and its write-ahead log meet. Each checkpoint names the log that goes on from it."""

import os
import sys
from contextlib import closing
from pathlib import Path

import lmdb

from recloser.actors.model.store import Damaged

from .checksums import checked, with_checksum
from .keys import WAL_NOTE
from .lmdb_file import LmdbFile
from .packing import pack, unpack
from .wal import MARKER_BYTES, Wal, WalNote
from .wal_file import WalFile

_READS_OF_LOG = 3


def name_next_log(file: LmdbFile, transaction: lmdb.Transaction, wal_file: WalFile | None, most_keys: int) -> bytes:
    """Notes in a checkpoint which log follows it. Returns that log's marker, or nothing if none is to be used.

    A log is used only while LMDB has room for all that it can hold. Near a limit, each commit is a checkpoint.
    """
    if wal_file is None or not _prepare_log(file, transaction, wal_file, most_keys):
        transaction.delete(WAL_NOTE)
        return b""
    note = WalNote(os.urandom(MARKER_BYTES), wal_file.path.name, wal_file.size)
    transaction.put(WAL_NOTE, with_checksum(WAL_NOTE, pack(note)))
    return note.marker


def read_log(file: LmdbFile, folder: Path) -> Wal:
    """The commits since the last checkpoint. The shard's owner may add to them meanwhile, or make another."""
    failures = 0
    while note := _stored_note(file):
        try:
            wal = Wal.read(folder, note)
        except Damaged:
            if is_current_log(file, note.marker):
                failures += 1
            if failures == _READS_OF_LOG:
                raise
        else:
            if is_current_log(file, note.marker):
                return wal
    return Wal()


def is_current_log(file: LmdbFile, marker: bytes) -> bool:
    """If not, a checkpoint has taken in the log that has this marker."""
    file.drop_snapshot()
    note = _stored_note(file)
    return note is not None and note.marker == marker


def copy_with_log(file: LmdbFile, wal: Wal, path: Path) -> None:
    """Copies the file, and makes a checkpoint in the copy."""
    path.touch(0o600)
    with path.open("wb") as target:
        file.env.copyfd(target.fileno(), compact=True)
    with closing(LmdbFile(path, sys.maxsize, readonly=False, sync=False)) as copy:
        if note := copy.get(WAL_NOTE):
            is_later = note != file.get(WAL_NOTE)  # then a checkpoint has taken in our log
            batch = ({} if is_later else wal.values) | {WAL_NOTE: None}
            copy.make_room(wal.size, len(batch))
            with copy.writing(batch, lambda: None):
                pass
    Path(f"{path}-lock").unlink(missing_ok=True)


def _prepare_log(file: LmdbFile, transaction: lmdb.Transaction, wal_file: WalFile, most_keys: int) -> bool:
    try:
        file.reserve.claim(transaction, most_keys * 2, more_bytes=wal_file.size * 2)
        wal_file.open()
    except OSError:
        return False
    return True


def _stored_note(file: LmdbFile) -> WalNote | None:
    stored = file.get(WAL_NOTE)
    return WalNote(*unpack(checked(WAL_NOTE, stored))) if stored else None
