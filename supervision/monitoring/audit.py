"""The audit log: who changed what, when and why, and the value before."""

from collections.abc import Iterator
from itertools import islice

from recloser.actors.model.cases import moment
from recloser.actors.model.values import Json
from recloser.ports.store.packing import pack, unpack
from recloser.ports.store.shard import Shard

_PREFIX = b"\0audit"


def key_of(entry_id: str) -> bytes:
    return _PREFIX + entry_id.encode()


def note(control: Shard, entry_id: str, wall_ms: int, entry: dict[str, Json]) -> None:
    control.put(key_of(entry_id), pack({"at_ms": wall_ms, **entry}))


def entries(control: Shard) -> Iterator[tuple[str, dict[str, Json]]]:
    """Newest first, each with its id."""
    return ((key.decode(), unpack(data)) for key, data in control.scan(_PREFIX, backwards=True))


def latest(control: Shard, plants: list[str] | None, limit: int) -> list[Json]:
    wanted = ((key, entry) for key, entry in entries(control) if plants is None or entry.get("plant_id") in plants)
    return [shown(key, entry) for key, entry in islice(wanted, limit)]


def shown(entry_id: str, entry: dict[str, Json]) -> dict[str, Json]:
    return {"id": entry_id, "at": moment(entry.pop("at_ms")), **entry}
