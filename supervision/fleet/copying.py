"""Copies records between LMDB files as they are stored, so that a damaged one stays damaged."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import lmdb

from recloser.ports.store.lmdb_file import MAP_STEP_BYTES, Record
from recloser.ports.store.shard import Shard

RECORDS_PER_COMMIT = 5000


def stored_records(shard: Shard, prefix: bytes) -> Iterator[Record]:
    for rest, _ in shard.scan(prefix):
        if stored := shard.unchecked(prefix + rest):
            yield prefix + rest, stored


def copy_records(records: Iterator[Record], file: Path, *, in_order: bool = False) -> None:
    """Nothing else may have the file open. Records that are `in_order`, after all that it has, fill its pages."""
    with lmdb.open(str(file), subdir=False, lock=False, sync=False, mode=0o600) as target:
        while chunk := list(islice(records, RECORDS_PER_COMMIT)):
            chunk_bytes = sum(len(key) + len(value) for key, value in chunk)
            target.set_mapsize(file.stat().st_size + 3 * chunk_bytes + MAP_STEP_BYTES)
            with target.begin(write=True) as writing:
                writing.cursor().putmulti(chunk, append=in_order)
