"""CSV as spreadsheets save it: finds the separator and the header, and reads rows as mappings of text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, groupby, islice, pairwise, tee
from typing import NamedTuple

from attrs import frozen

from ..model.values import BadValue, Json
from .csv_separators import SEPARATORS, likely_separators, reader
from .text_lines import Place, TextLines

BLANK = object()
"""Stands for a line that holds no item."""

_SAMPLE_LINES = 50
_SAMPLE_BYTES = 64 << 10
_CHECKED_ROWS = 200
_CHECKED_BYTES = 16 << 10
"""A check of the whole file lets others run this often."""
_TITLE_LINES = 10
_TITLE_CELLS = 2
_QUOTED = {quote: re.compile(f"{quote}((?:[^{quote}]++|{quote}{quote})*+){quote}") for quote in "\"'"}
_HINT = re.compile(r'"?sep=([^"\r\n ])"?\s*')
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")
_FIX = "set `header_line` to the line that names the columns"

csv.field_size_limit(1 << 30)  # `limits.item_bytes` bounds a row


@frozen
class CsvOptions:
    """What a route says of its file. The rest is told from the file."""

    header_line: int = 0
    separator: str | None = None
    quote: str | None = None
    """Empty if the file has none."""
    lenient: bool = False
    """Reads as release 0.1.0 did, for its cases: by the header's commonest separator, and with no check ahead."""


class _Line(NamedTuple):
    place: Place
    text: str
    given_separator: str | None

    @property
    def is_blank(self) -> bool:
        return not self.text.strip(f'{SEPARATORS}{self.given_separator or ""}" \r\n')

    @property
    def separator(self) -> str:
        """The one that cuts it into most cells."""
        return self.given_separator or max(SEPARATORS, key=_QUOTED['"'].sub("", self.text).count)

    @property
    def width(self) -> int:
        return len(_trimmed(self.cells(self.separator)))

    @property
    def has_number(self) -> bool:
        return any(_NUMBER.fullmatch(cell) for cell in self.cells(self.separator))

    def cells(self, separator: str, quote: str = '"') -> list[str]:
        cells: list[str] = next(reader([self.text], separator, quote, strict=False))
        return cells


class CsvTable:
    def __init__(self, lines: TextLines, options: CsvOptions) -> None:
        """Reads past the header. Raises StopIteration for an empty file."""
        self._options = options
        self._quote = '"' if options.quote is None else options.quote
        hint = _HINT.fullmatch(next(lines))
        lines.begin_item(lines.place if hint else None)
        given = options.separator or (hint[1] if hint else None)
        sample = _sample(lines, options.header_line or _SAMPLE_LINES, given)
        header = (
            _given_header(lines, sample, options.header_line) if options.header_line else _found_header(lines, sample)
        )
        self._separator = header.separator if given or options.lenient else self._found_separator(lines, header)
        lines.begin_item(header.place)
        number = header.place[1] + 1
        self._names = _names(_trimmed(self._cells(lines)[0]), lines, number)
        if not options.header_line:
            self._refuse_doubtful(lines, number, given)

    def row(self, lines: TextLines) -> Json:
        names = self._names
        cells, has_quotes = self._cells(lines)
        # Writers quote the empty value of a lone column, so that it is no blank line.
        is_lone_value = has_quotes and len(cells) == len(names) == 1 and not self._options.lenient
        if not (filled := len(_trimmed(cells))) and not is_lone_value:
            return BLANK
        if not filled <= len(names) <= len(cells):
            why = f"the row has {len(cells)} cell(s), and the header ({self._header}) has {len(names)}"
            return BadValue(why, "bad_row", lines.number)
        if cells[0] == names[0] and cells[: len(names)] == names and len(names) > 1:
            return BLANK  # files that were joined, or a header on every page
        return dict(zip(names, cells, strict=False))

    def checking(self, lines: TextLines) -> Iterator[None]:
        """Reads the remaining rows, and raises `BadValue` where they cannot be told apart."""
        rows = reader(lines, self._separator, self._quote)
        pause_at = 0
        for number in count():
            place = lines.place
            lines.begin_item(place)
            try:
                cells = next(rows, None)
            except csv.Error as error:
                raise _bad_quotes(lines, error, place[1] + 1) from None
            if cells is None:
                return
            if lines.number > place[1] + 1 and self._may_hide_rows(cells):
                why = "a quoted value runs over lines that look like rows; set `quote: none`, or `quote: double`"
                raise lines.broken(why, place[1] + 1)
            if number % _CHECKED_ROWS == 0 or place[0] >= pause_at:
                pause_at = place[0] + _CHECKED_BYTES
                yield

    @property
    def _header(self) -> str:
        return self._separator.join(self._names)[:80]

    def _may_hide_rows(self, cells: list[str]) -> bool:
        """Many programs write tabs or bars with no quoting, so a `"` there may be part of a value."""
        if self._options.quote is not None or self._separator in ",;" or len(self._names) < 2:
            return False
        return any(cell.count(self._separator) >= len(self._names) - 1 for cell in cells)

    def _found_separator(self, lines: TextLines, header: _Line) -> str:
        lines.begin_item(header.place)
        sample = _sample(lines, header.place[1] + _SAMPLE_LINES, None)
        texts = [line.text for line in sample if line.place[0] - header.place[0] < _SAMPLE_BYTES]
        likely = likely_separators(texts, self._quote)
        if len(likely) > 1:
            why = f"{' or '.join(map(repr, likely))} could be what separates the columns; set `separator`"
            raise lines.broken(why, header.place[1] + 1)
        return likely[0] if likely else header.separator

    def _refuse_doubtful(self, lines: TextLines, line: int, given_separator: str | None) -> None:
        """Before any row runs, since under a wrong header every row would be misread."""
        names, after = self._names, lines.place
        if all(map(_NUMBER.fullmatch, names)):
            raise lines.broken(f"{self._header!r} looks like data, not a header; add a header, or {_FIX}", line)
        widths = []
        with suppress(BadValue, StopIteration):
            for row in _sample(lines, line + _SAMPLE_LINES, given_separator):
                if not row.is_blank:
                    cells = row.cells(self._separator, self._quote)
                    widths.append(max(len(_trimmed(cells)), 0 if 1 < len(names) <= len(cells) else row.width))
                if self._quote and row.text.count(self._quote) % 2:  # from here on a line may not be a row
                    break
        if widths and (width := max(widths[0], min(widths[-2:]))) > len(names):
            why = f"{self._header!r} names {len(names)} column(s), and rows below it have {width}"
            raise lines.broken(f"{why}; if it is a title, {_FIX}, and if not, set `separator` or `quote`", line)
        lines.begin_item(after)

    def _cells(self, lines: TextLines) -> tuple[list[str], bool]:
        """The next row, and whether it quotes a value. Spaces around a value are dropped, unless inside its quotes."""
        first = lines.number + 1
        quote = self._quote
        parsed, again = tee(lines)
        try:
            cells = next(reader(parsed, self._separator, quote))
        except csv.Error as error:
            raise _bad_quotes(lines, error, first) from None
        text = "".join(islice(again, lines.number + 1 - first))
        quoted = {found.replace(quote * 2, quote) for found in _QUOTED[quote].findall(text)} if quote else set()
        return [cell if cell in quoted else cell.strip(" ") for cell in cells], bool(quoted)


def _bad_quotes(lines: TextLines, error: csv.Error, line: int) -> BadValue:
    why = str(error).replace("\t", "\\t")
    return lines.broken(f"not valid CSV ({why}); check the quotes in this row, or set `quote: none`", line)


def _sample(lines: TextLines, last: int, separator: str | None) -> list[_Line]:
    """Lines that cannot be read are left out: they break the stream when their turn comes."""
    sample: list[_Line] = []
    try:
        while lines.number < last:
            lines.begin_item(place := lines.place)
            sample.append(_Line(place, next(lines), separator))
    except (BadValue, StopIteration):
        if all(line.is_blank for line in sample):
            raise
    return sample


def _given_header(lines: TextLines, sample: list[_Line], number: int) -> _Line:
    if not sample or sample[-1].place[1] + 1 != number or sample[-1].is_blank:
        raise lines.broken("`header_line` names this line, which holds no header", number)
    return sample[-1]


def _found_header(lines: TextLines, sample: list[_Line]) -> _Line:
    """The first line, unless it opens a title: lines set apart by a blank one from a wider table."""
    blocks = [list(block) for is_blank, block in groupby(sample, lambda line: line.is_blank) if not is_blank]
    if not blocks:
        raise lines.broken(f"no header so far; {_FIX}")
    title: list[_Line] = []
    for above, (first, *rest) in pairwise(blocks):
        title += above
        widest = max(line.width for line in title)
        if len(title) > _TITLE_LINES or not rest or first.has_number:
            continue
        if widest <= _TITLE_CELLS and widest < first.width:
            return first
        if widest <= first.width and rest[0].has_number:
            raise lines.broken(f"this line or an earlier one could be the header; {_FIX}", first.place[1] + 1)
    return blocks[0][0]


def _names(cells: list[str], lines: TextLines, line: int) -> list[str]:
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(cells, 1)]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise lines.broken(f"the header has two columns named {twice[0][:80]!r}", line)
    return names


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]
