"""Each stored value starts with an XXH32 of its key and itself, so a changed or misplaced value is never believed."""

from xxhash import xxh32_digest

DAMAGED = b"\xc1"
"""What is read in place of a value that fails its checksum. It is no msgpack, so unpacking it raises `Damaged`."""


def with_checksum(key: bytes, value: bytes) -> bytes:
    return xxh32_digest(key + value) + value


def checked(key: bytes, stored: bytes) -> bytes:
    value = stored[4:]
    return value if value and xxh32_digest(key + value) == stored[:4] else DAMAGED
