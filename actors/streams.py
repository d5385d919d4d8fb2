"""Streams: saved once into the data folder, then read from there item by item."""

import asyncio
import csv
import io
import os
import re
from collections.abc import AsyncIterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Literal

from recloser.actors.files import draft_of, publish
from recloser.actors.outcomes import StepError
from recloser.actors.policy import Limits
from recloser.actors.secrets import Scrubber
from recloser.actors.values import BadValue, Json, over_limit, parse

Format = Literal["ndjson", "lines", "csv"]

_NAME = re.compile(r"[0-9a-f]{32}\.[0-9a-f]{16}")
_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 30


async def save(chunks: AsyncIterable[bytes], folder: Path, case_id: str, limit: int, scrubber: Scrubber) -> Json:
    """Writes the stream to disk, and returns the body that stands for it."""
    path = folder / f"{case_id}.{os.urandom(8).hex()}"
    size, tail = 0, b""
    with draft_of(path) as draft:
        async for chunk in chunks:
            size += len(chunk)
            if size > limit:
                raise over_limit("stream_bytes", limit)
            clean, tail = scrubber.split(tail + chunk)
            draft.write(clean)
        draft.write(scrubber.data(tail))
        await asyncio.to_thread(publish, draft, path)
    return {"$stream": path.name, "bytes": size}


def read_items(body: Json, form: Format, folder: Path, limits: Limits) -> Iterator[Json]:
    """Each item, or a `BadValue` in the place of one that cannot be read. Raises `StepError` if the stream breaks."""
    try:
        with _open(body, folder) as file:
            lines = _lines(file, limits.item_bytes)
            yield from _rows(lines, limits.item_bytes) if form == "csv" else _by_line(lines, form, limits.nesting)
    except UnicodeError:
        raise StepError("bad_stream", "the stream is not UTF-8 text; save it as UTF-8") from None
    except BadValue as error:
        raise StepError(error.code, f"line {error.line}: {error}") from None
    except OSError as error:
        raise StepError("stream_lost", f"the saved stream cannot be read: {error.strerror}") from None


def _open(body: Json, folder: Path) -> IO[str]:
    if isinstance(body, str):
        return io.StringIO(body.removeprefix("\ufeff"), newline="")
    name = body.get("$stream") if isinstance(body, dict) else None
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise StepError("not_a_stream", "the body is neither a stream nor text; does the port have `stream: true`?")
    return (folder / name).open(encoding="utf-8-sig", newline="")


def _lines(file: IO[str], limit: int) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(limit + 3), ""), 1):
        if len(line) > limit and len(line.rstrip("\r\n")) > limit:
            error = over_limit("item_bytes", limit)
            raise BadValue(str(error), error.code, number)
        if "\0" in line:
            raise UnicodeError
        yield line


def _by_line(lines: Iterator[str], form: Format, nesting: int) -> Iterator[Json]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            yield line.rstrip("\r\n") if form == "lines" else parse(line.encode(), nesting)
        except BadValue as error:
            yield BadValue(str(error), error.code, number)


def _rows(lines: Iterator[str], limit: int) -> Iterator[Json]:
    """Rows as mappings from the header's names to text."""
    sample = [line for _, line in zip(range(_SAMPLE_LINES), lines, strict=False)]
    if declared := sample and re.fullmatch(r'"?sep=(.)"?\s*', sample[0]):  # Excel's hint
        separator, sample[0] = declared[1], "\n"
    else:
        separator = _separator(sample)
    csv.field_size_limit(max(limit, csv.field_size_limit()))
    reader = csv.reader(chain(sample, lines), delimiter=separator, skipinitialspace=True, strict=True)
    names: list[str] = []
    try:
        for row in reader:
            if not any(cell.strip() for cell in row):
                continue
            if not names:
                names = _header(row, reader.line_num)
            elif len(row) < len(names) or any(cell.strip() for cell in row[len(names) :]):
                why = f"the row has {len(row)} cells, and the header ({separator.join(names)[:80]}) has {len(names)}"
                yield BadValue(why, "bad_row", reader.line_num)
            else:
                yield dict(zip(names, row, strict=False))
    except csv.Error as error:
        raise BadValue(f"not valid CSV: {error}", "bad_stream", reader.line_num) from None


def _separator(sample: list[str]) -> str:
    """The one that cuts the header into most names. Data rows would mislead: they hold decimal commas."""
    header = next((line for line in sample if line.strip(f"{_SEPARATORS} \r\n")), "")
    unquoted = re.sub(r'"[^"]*"', "", header)
    return max(_SEPARATORS, key=unquoted.count)


def _header(row: list[str], line: int) -> list[str]:
    names = [cell.strip() for cell in row]
    while not names[-1]:
        names.pop()
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise BadValue(f"the header has two columns named {twice!r}", "bad_stream", line)
    return names
