"""Sends files' items to a node, waits for their cases, and reports on each."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
from attrs import define
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from recloser.actors.model.cases import FINAL
from recloser.actors.model.values import BadValue, encode, parse

from ..gateway.items import cut
from ..monitoring.logs import printable
from .client import NodeClient, Problem, Unreachable
from .options import BadInput
from .output import print_json, print_table

BATCH_ITEMS = 1000
BATCH_BYTES = 4 << 20
LOOKUP_ITEMS = 250
QUIET_S = 60
MAX_NESTING = 128
"""The most that any node allows. The node itself applies its own limit."""


@define
class InputItem:
    """One item of a file, and then its case or the reason that it has none."""

    file: str
    line: int
    data: bytes = b""
    plant_id: str | None = None
    case: Any = None
    problem: Any = None
    followed: bool = True

    @property
    def is_conflict(self) -> bool:
        """The item was not run. Its `case` is that of an earlier item with the same key."""
        return bool(self.case and self.case["conflict"])

    @property
    def is_open(self) -> bool:
        if not self.followed or not self.case or self.is_conflict:
            return False
        return self.case["state"] not in FINAL and not self.case["parked"]

    def refuse(self, code: str, detail: str, line: int = 1) -> None:
        self.problem = {"status": 400, "code": code, "detail": detail}
        self.line = self.line + line - 1


def send(client: NodeClient, files: Sequence[str], route: Any, plant: str | None, plants: list[str]) -> list[InputItem]:
    """`plants` are those of the conf, if that is known. A lone one need not be named."""
    fallback = plant or (plants[0] if len(plants) == 1 else None)
    if route["takes_stream"]:
        if fallback is None:
            raise BadInput(f"route {route['name']} reads each file as a stream; name the plant with --plant")
        return [_upload(client, InputItem(file, 1, plant_id=fallback), route["name"]) for file in files]
    rows = [row for file in files for row in read_items(file, plant, fallback)]
    for batch in _batches([row for row in rows if not row.problem]):
        _send_batch(client, batch, route["name"])
    return rows


def read_items(file: str, plant: str | None, fallback: str | None) -> list[InputItem]:
    """An item is for `plant`, or else for the plant that it names, or else for `fallback`."""
    try:
        with click.open_file(file, "rb") as stream:
            data = stream.read()
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None
    rows = []
    for line, item in cut(data)[1]:
        row = InputItem(file, line)
        rows.append(row)
        if isinstance(item, BadValue):
            row.refuse(item.code, str(item), item.line)
            continue
        try:
            value = parse(item, MAX_NESTING)
        except BadValue as error:
            row.refuse(error.code, str(error), error.line)
            continue
        named = value.get("plant_id") if isinstance(value, dict) else None
        row.data = item
        row.plant_id = plant or (named if isinstance(named, str) and named else fallback)
        if row.plant_id is None:
            row.refuse("invalid", "plant_id: missing; add it to the item, or give --plant")
    if not rows and b"[" not in data:
        row = InputItem(file, 1)
        row.refuse("empty", "the file holds no item")
        rows.append(row)
    return rows


def _batches(rows: list[InputItem]) -> Iterator[list[InputItem]]:
    by_plant = defaultdict(list)
    for row in rows:
        by_plant[row.plant_id].append(row)
    for own in by_plant.values():
        batch: list[InputItem] = []
        size = 0
        for row in own:
            if batch and (len(batch) == BATCH_ITEMS or size + len(row.data) > BATCH_BYTES):
                yield batch
                batch = []
                size = 0
            batch.append(row)
            size += len(row.data)
        yield batch


def _send_batch(client: NodeClient, rows: list[InputItem], route: str) -> None:
    body = b"[" + b",".join(row.data for row in rows) + b"]"
    try:
        results = client.request("POST", _path(rows[0], route), {"batch": "true"}, body)["results"]
    except Problem as refusal:
        results = [{"error": refusal.problem}] * len(rows)
    for row, result in zip(rows, results, strict=True):
        row.data = b""
        if "case_id" in result:
            row.case = result
        else:
            row.problem = result["error"]


def _upload(client: NodeClient, row: InputItem, route: str) -> InputItem:
    try:
        with click.open_file(row.file, "rb") as stream:
            row.case = client.request("POST", _path(row, route), {}, stream)
    except Problem as refusal:
        row.problem = refusal.problem
    except OSError as error:
        raise BadInput(f"cannot read {row.file}: {error.strerror}") from None
    return row


def _path(row: InputItem, route: str) -> tuple[str, ...]:
    return "plants", row.plant_id or "", "routes", route


def wait(
    client: NodeClient, rows: list[InputItem], timeout_s: float | None, interrupted: Callable[[], bool], show: bool
) -> None:
    """Returns when every case is final or parked, or when the time is up."""
    waiting = [row for row in rows if row.is_open]
    total = sum(bool(row.case) for row in rows)
    began_s = progress_s = time.monotonic()
    columns = TextColumn("Running"), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, disable=not (show and total)) as progress:
        bar = progress.add_task("", total=total, completed=total - len(waiting))
        while waiting and not interrupted():
            now_s = time.monotonic()
            give_up_s = progress_s + QUIET_S if timeout_s is None else began_s + timeout_s
            if now_s >= give_up_s:
                for batch in _batches(waiting):
                    _refresh(client, batch, 0)
                break
            batch = [row for row in waiting[:LOOKUP_ITEMS] if row.plant_id == waiting[0].plant_id]
            _refresh(client, batch, 0.1)
            if not all(row.is_open for row in batch):
                progress_s = now_s
            asked = {id(row) for row in batch}
            head = waiting[:LOOKUP_ITEMS]
            waiting = [
                *(row for row in head if id(row) not in asked),
                *waiting[LOOKUP_ITEMS:],
                *(row for row in batch if row.is_open),
            ]
            progress.update(bar, completed=total - len(waiting), refresh=True)


def _refresh(client: NodeClient, rows: list[InputItem], wait_s: float) -> None:
    order = {"case_ids": [row.case["case_id"] for row in rows]}
    try:
        cases = client.post("plants", rows[0].plant_id or "", "cases", "lookup", order=order, wait=wait_s)["cases"]
    except (Unreachable, Problem) as error:
        if error.exit_code == 2:  # such as a token that may not follow a case which someone else submitted
            for row in rows:
                row.followed = False
            return click.echo(printable(f"cannot wait for {len(rows)} case(s): {error.message}"), err=True)
        return time.sleep(0.1)  # a restart; the cases are on disk
    for row, case in zip(rows, cases, strict=True):
        row.case |= case
    return None


def report(rows: list[InputItem], as_json: bool, footer: str | None, *, waited: bool) -> None:
    """Prints the results, and exits with 2 if an item was not run, or with 1 if some work failed or is not done."""
    cases = [row.case for row in rows if row.case]
    if as_json:
        for case in cases:
            print_json(case)
    elif cases:
        headings = "item", "plant", "result", "why", "degraded", "summary"
        print_table(headings, (_cells(row) for row in rows if row.case), squeeze_last=True)
        counts = Counter(_result(row.case) if row.case else "refused" for row in rows)
        click.echo(
            f"\n{len(rows)} item(s): " + ", ".join(f"{count} {printable(name)}" for name, count in counts.most_common())
        )
        if footer:
            click.echo(footer)
    for row in rows:
        if row.problem:
            click.echo(printable(f"{row.file}:{row.line}: refused: {row.problem['detail']}"), err=True)
        elif row.is_conflict:
            why = f"case {row.case['case_id']} already has its key, with other content"
            click.echo(printable(f"{row.file}:{row.line}: not run: {why}"), err=True)
    unfinished = sum(case["state"] not in FINAL and not case["conflict"] for case in cases) if waited else 0
    if unfinished:
        click.echo(f"{unfinished} case(s) are not finished. They stay on disk, and go on while a node is up.", err=True)
    if any(row.is_conflict or (row.problem and row.problem["status"] < 429) for row in rows):
        sys.exit(2)
    if unfinished or len(cases) < len(rows) or any(case["state"] in FINAL - {"terminal"} for case in cases):
        sys.exit(1)


def _result(case: Any) -> str:
    if case["conflict"]:
        return "conflict"
    if case["duplicate"] and case["state"] == "terminal":
        return "duplicate"
    if case["state"] != "terminal":
        return "parked" if case["parked"] else str(case["state"])
    return str(case["decision"] or case["outcome"])


def _cells(row: InputItem) -> list[object]:
    case = row.case
    why = case["reason"]
    summary = case["summary"] or case["waiting"] or (case["error"] or {}).get("message")
    if row.is_conflict:
        why = "not run"
        summary = "Its key was used before with other content."
    elif case["duplicate"] and case["state"] == "terminal":
        why = f"was {case['decision'] or case['outcome'] or case['reason']}"
    elif case["state"] == "terminal" and not summary and not case["decision"]:
        summary = encode(case["body"]).decode()[:200]
    marks = [*case["degraded"], *(["shadow"] if case["shadowed"] else [])]
    return [case["label"] or f"{Path(row.file).name}:{row.line}", case["plant_id"], _result(case), why, marks, summary]
