"""Reads a whole store, and says where it disagrees with itself. It writes nothing."""

import multiprocessing
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from pathlib import Path

import lmdb
from attrs import Factory, define

from recloser.actors.engine.lifecycle import place_in_line
from recloser.actors.model.cases import STATES, Case
from recloser.actors.model.clock import Clock
from recloser.actors.model.entries import Intent, Reply, path_of
from recloser.actors.model.store import Damaged
from recloser.actors.model.values import Json
from recloser.actors.streams.saved_streams import flaw_of, is_handle

from . import keys
from .backup import flaws_of
from .cases import count, index_keys
from .checksums import DAMAGED
from .folder import MANIFEST, DataFolder
from .plant import LmdbPlantStore, plants_in
from .shard import Shard

LISTED_FLAWS = 100
_INDEXES = keys.STATE, keys.READY, keys.TIMER, keys.WAITING, keys.OUTAGE


@define
class Report:
    cases: int = 0
    flaws: int = 0
    listed: list[str] = Factory(list)

    def note(self, flaw: str) -> None:
        self.flaws += 1
        if len(self.listed) < LISTED_FLAWS:
            self.listed.append(flaw)


def verify(folder: DataFolder) -> Report:
    report = Report()
    for flaw in flaws_of(folder.path) if (folder.path / MANIFEST).exists() else ():
        report.note(flaw)
    with folder.readable() as readable:
        return _check_files(readable.files, folder.path / "streams", report)


def _check_files(files: list[Path], streams: Path, report: Report) -> Report:
    for file in files:
        try:  # LMDB trusts its pages, and a damaged one can kill the process that reads it
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as reader:
                report = reader.submit(_check_file, file, streams, report).result()
        except BrokenProcessPool:
            report.note(f"{file.name}: reading it crashes LMDB, so the file is damaged or cut short")
    return report


def _check_file(file: Path, streams: Path, report: Report) -> Report:
    try:
        with closing(Shard(file)) as shard:
            check_shard(shard, report, streams)
    except (lmdb.Error, Damaged, ValueError) as error:
        report.note(f"{file.name} cannot be read: {error}")
    return report


def check_shard(shard: Shard, report: Report, streams: Path | None = None) -> None:
    """With `streams`, the folder of saved streams, it also reads each one that a case has saved."""
    for key, value in shard.scan(b""):
        if value == DAMAGED:
            report.note(f"{_described(shard.name, key)} fails its checksum")
    for plant_id in plants_in(shard, with_cases=False):
        for flaw in _PlantCheck(shard, plant_id, report, streams and streams / plant_id).flaws():
            report.note(f"plant {plant_id}: {flaw}")


def _described(shard: str, key: bytes) -> str:
    plant, _, rest = key.decode(errors="backslashreplace").partition("\0")
    if plant and rest.startswith(keys.CASE.decode()):
        id_end = 1 + keys.ID_LENGTH
        case_id = rest[1:id_end]
        part = rest[id_end : id_end + 1].encode()
        path = rest[id_end + 1 :]
        what = {keys.RECORD: "record", keys.INPUT: "input", keys.JOURNAL: f"journal entry at step {path}"}
        what[keys.MAILBOX] = "mailbox of signals"
        return f"plant {plant}: case {case_id}: its {what.get(part, 'record of an earlier run')}"
    for name, tag in {**keys.TABLES, "cache": keys.CACHED, "counts": keys.COUNTS}.items():
        if plant and rest.startswith(tag.decode()):
            return f"plant {plant}: entry {key[len(plant) + 2 :].hex()} of the table `{name}`"
    return f"{shard}: the value under the key {key.hex()}"


class _PlantCheck:
    def __init__(self, shard: Shard, plant_id: str, report: Report, streams: Path | None) -> None:
        self._streams = streams
        self._shard = shard
        self._prefix = keys.plant_prefix(plant_id)
        self._report = report
        self._store = LmdbPlantStore(shard, plant_id, Clock(0))
        self._counts: dict[str, int] = {}
        self._index_entries = 0
        self._all_read = True

    def flaws(self) -> Iterator[str]:
        for case_id in self._store.cases.ids(None, None):
            self._report.cases += 1
            try:
                yield from (f"case {case_id}: {flaw}" for flaw in self._case_flaws(case_id))
            except (Damaged, TypeError, ValueError, AttributeError, OverflowError) as error:
                self._all_read = False
                yield f"case {case_id}: {error}"
        if self._all_read:  # or else the totals are bound to differ
            with suppress(Damaged):  # its checksum has named it
                yield from self._total_flaws()

    def _case_flaws(self, case_id: str) -> Iterator[str]:
        store = self._store
        if (case := store.cases.load(case_id)) is None or case.filed is None:
            raise Damaged("its record is missing")
        count(self._counts, case.filed, case.size, 1)
        expected = index_keys(self._prefix, case.filed, case_id)
        present = sum(self._shard.get(key) is not None for key in expected)
        self._index_entries += present
        if present < len(expected):
            yield "it is missing from an index"
        if case.is_final and case.reason == "damaged_record":
            return  # it has been set aside, with an alert
        yield from self._stream_flaws(case_id, store.cases.input(case_id)[0])
        for entry in store.journal.entries(case_id):
            if isinstance(entry.data, Reply):
                yield from self._stream_flaws(case_id, entry.data.body)
        for _ in store.journal.archived(case_id):  # reading a damaged one raises
            pass
        for path in case.unsettled:
            if store.journal.read(case_id, path_of(Intent, path)) is None:
                yield f"its side effect at step {path} is not in its journal"
        for version in (case.route_version, case.settings_version):
            if self._shard.get(self._prefix + keys.TABLES["versions"] + keys.short(version)) is None:
                yield f"version {version} is missing" if version else "its record was damaged"
        if not (case.is_final or case.rank or case.waits or self._is_in_line(case)):
            yield f"it is {case.state}, and nothing will ever run it"

    def _stream_flaws(self, case_id: str, body: Json) -> Iterator[str]:
        """A stream that another case saved is that one's to answer for, and may have been pruned with it."""
        if self._streams and is_handle(body) and body["$stream"].startswith(case_id):
            yield from filter(None, [flaw_of(self._streams, body)])

    def _is_in_line(self, case: Case) -> bool:
        return bool(self._store.table("lines").get(place_in_line(case.serial, case.ticket)) == case.id)

    def _total_flaws(self) -> Iterator[str]:
        stored = Counter(self._store.cases.counts())
        for name in (*STATES, "open", "open_bytes", "parked", "in_outage"):
            if stored[name] != self._counts.get(name, 0):
                yield f"its count `{name}` is {stored[name]}, and its cases make {self._counts.get(name, 0)}"
        entries = sum(1 for tag in _INDEXES for _ in self._shard.scan(self._prefix + tag))
        if entries != self._index_entries:
            yield f"its indexes have {entries - self._index_entries} entries that match no case"
