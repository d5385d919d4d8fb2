"""Streams: saved once into the data folder, then read from there item by item."""

import asyncio
import io
import os
import re
from collections.abc import AsyncIterable, Callable
from pathlib import Path
from typing import IO, Literal

from recloser.actors.csv_rows import BLANK, row_reader
from recloser.actors.files import draft_of, publish
from recloser.actors.outcomes import StepError
from recloser.actors.policy import Limits
from recloser.actors.secrets import Scrubber
from recloser.actors.text_lines import Place, TextLines
from recloser.actors.values import BadValue, Json, over_limit, parse

Format = Literal["ndjson", "lines", "csv"]

_NAME = re.compile(r"[0-9a-f]{32}\.[0-9a-f]{16}")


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


class Items:
    """A stream's items. It is opened by the first read, so that every way of breaking shows in one place."""

    def __init__(self, body: Json, form: Format, header_line: int, folder: Path, limits: Limits) -> None:
        self._body, self._form, self._header_line, self._folder, self._limits = body, form, header_line, folder, limits
        self._lines: TextLines | None = None
        self._next: Callable[[TextLines], Json] = self._line

    def read(self, place: Place | None) -> tuple[Json, Place] | None:
        """The item at `place` (None for the first) and the place after it. Raises `StepError` if the stream breaks.

        In the place of an item may stand `BLANK`, or a `BadValue` that says why it cannot be read.
        """
        try:
            lines = self._lines or self._open()
            lines.begin_item(place)
            return self._next(lines), lines.place
        except StopIteration:
            return None
        except BadValue as error:
            raise StepError(error.code, f"line {error.line}: {error}") from None
        except OSError as error:
            raise StepError("stream_lost", f"the saved stream cannot be read: {error.strerror}") from None

    def close(self) -> None:
        if self._lines:
            self._lines.close()

    def _open(self) -> TextLines:
        self._lines = TextLines(self._file(), self._limits.item_bytes)
        if self._form == "csv":
            self._next = row_reader(self._lines, self._header_line)
        self._lines.first = self._lines.place
        return self._lines

    def _file(self) -> IO[bytes]:
        if isinstance(self._body, str):
            return io.BytesIO(self._body.encode())
        name = self._body.get("$stream") if isinstance(self._body, dict) else None
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise StepError("not_a_stream", "the body is neither a stream nor text; does the port have `stream: true`?")
        return (self._folder / name).open("rb")

    def _line(self, lines: TextLines) -> Json:
        if not (line := next(lines)).strip():
            return BLANK
        if self._form == "lines":
            return line.rstrip("\r\n")
        try:
            return parse(line.encode(), self._limits.nesting)
        except BadValue as error:
            if line.strip() == "{" or (line.lstrip()[0] == "[" and line.rstrip()[-1] in "[{,}"):
                # Some of the lines that follow would pass for items.
                why = "a JSON value is spread over several lines; NDJSON has one whole value on each line"
                raise lines.broken(why) from None
            return BadValue(str(error), error.code, lines.number)
