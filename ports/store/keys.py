"""The store's format: what each key holds. Every key is `<plant id> NUL <tag> <rest>`.

Every value is msgpack, behind a checksum over the key and the value: see `checksums`.
"""

import hashlib
from functools import lru_cache

FORMAT_VERSION = 2
MAX_KEY_BYTES = 511
ID_LENGTH = 32

CASE = b"z"  # case id, then one of the next six. It sorts last, since LMDB fills only the pages that it appends to.
RECORD = b"\0"
INPUT = b"\1"
JOURNAL = b"\2"
ARCHIVE = b"\3"
SALVAGED = b"\4"
MAILBOX = b"\5"
STATE = b"s"  # state, NUL, case id
READY = b"q"  # rank, case id
TIMER = b"t"  # due time, case id
WAITING = b"w"  # digest of the wait's topic, case id
OUTAGE = b"o"  # digest of the port's name, case id
COUNTS = b"n"
CACHED = b"h"  # digest of the cache key
CACHED_AGE = b"g"  # time stored, digest of the cache key
CACHED_COUNTS = b"m"

TABLES = {  # each followed by the digest of a name
    "alerts": b"A",
    "breakers": b"B",
    "effects": b"E",
    "intake": b"I",
    "lines": b"L",
    "outbox": b"O",
    "plant": b"P",
    "port_state": b"R",
    "shadow_state": b"H",
    "state": b"S",
    "tokens": b"T",
    "undone": b"U",
    "versions": b"V",
}

LAST_COMMIT = b"\0commit"
"""Belongs to no plant. It holds the number of the shard's last commit, and the steady clock's time then."""
WAL_NOTE = b"\0wal"
"""Belongs to no plant. It is there while commits may follow in the write-ahead log, which it names."""

NOTHING = b"\xc0"


def plant_prefix(plant_id: str) -> bytes:
    return plant_id.encode() + b"\0"


@lru_cache(maxsize=16)
def state_tag(state: str) -> bytes:
    return STATE + state.encode() + b"\0"


def short(name: str | bytes) -> bytes:
    """Outside text is hashed before it enters a key, which LMDB limits in length. Digests pass as they are."""
    return name if isinstance(name, bytes) else hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:16]
