"""CSV as spreadsheets save it: finds the separator and the header, and reads rows as mappings of text."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import groupby, islice, pairwise, tee
from typing import NamedTuple

from recloser.actors.text_lines import Place, TextLines
from recloser.actors.values import BadValue, Json

BLANK = object()
"""Stands for a line that holds no item."""

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 50
_TITLE_LINES, _TITLE_CELLS = 10, 2
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')
_HINT = re.compile(r'"?sep=([^"\r\n ])"?\s*')
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")
_FIX = "set `header_line` to the line that names the columns"

csv.field_size_limit(1 << 30)  # `limits.item_bytes` bounds a row


class _Line(NamedTuple):
    place: Place
    text: str

    @property
    def is_blank(self) -> bool:
        return not self.text.strip(f'{_SEPARATORS}" \r\n')

    @property
    def separator(self) -> str:
        """The one that cuts it into most cells. Ask the header: data rows hold decimal commas."""
        return max(_SEPARATORS, key=_QUOTED.sub("", self.text).count)

    @property
    def width(self) -> int:
        return len(_trimmed(self.cells(self.separator)))

    @property
    def has_number(self) -> bool:
        return any(_NUMBER.fullmatch(cell) for cell in self.cells(self.separator))

    def cells(self, separator: str) -> list[str]:
        return next(csv.reader([self.text], delimiter=separator, skipinitialspace=True))


def row_reader(lines: TextLines, header_line: int) -> Callable[[TextLines], Json]:
    """Reads past the header, which is looked for if `header_line` is zero. Raises StopIteration for an empty file."""
    hint = _HINT.fullmatch(next(lines))
    lines.begin_item(lines.place if hint else None)
    header = _given_header(lines, header_line) if header_line else _found_header(lines)
    separator, number = hint[1] if hint else header.separator, header.place[1] + 1
    lines.begin_item(header.place)
    names = _names(_trimmed(_cells(lines, separator)), lines, number)
    if not header_line:
        _refuse_doubtful(names, lines, separator, number)
    return partial(_row, names, separator)


def _sample(lines: TextLines, last: int) -> list[_Line]:
    """Lines that cannot be read are left out: they break the stream when their turn comes."""
    sample: list[_Line] = []
    try:
        while lines.number < last:
            lines.begin_item(place := lines.place)
            sample.append(_Line(place, next(lines)))
    except (BadValue, StopIteration):
        if all(line.is_blank for line in sample):
            raise
    return sample


def _given_header(lines: TextLines, number: int) -> _Line:
    sample = _sample(lines, number)
    if not sample or sample[-1].place[1] + 1 != number or sample[-1].is_blank:
        raise lines.broken("`header_line` names this line, which holds no header", number)
    return sample[-1]


def _found_header(lines: TextLines) -> _Line:
    """The first line, unless it opens a title: lines set apart by a blank one from a wider table."""
    sample = _sample(lines, _SAMPLE_LINES)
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
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise lines.broken(f"the header has two columns named {twice[0][:80]!r}", line)
    return names


def _refuse_doubtful(names: list[str], lines: TextLines, separator: str, line: int) -> None:
    """Before any row runs, since under a wrong header every row would be misread."""
    shown, after = separator.join(names)[:80], lines.place
    if all(map(_NUMBER.fullmatch, names)):
        raise lines.broken(f"{shown!r} looks like data, not a header; add a header, or {_FIX}", line)
    widths = []
    with suppress(BadValue, StopIteration):
        for row in _sample(lines, line + _SAMPLE_LINES):
            if not row.is_blank:
                cells = row.cells(separator)
                widths.append(max(len(_trimmed(cells)), 0 if 1 < len(names) <= len(cells) else row.width))
            if row.text.count('"') % 2:  # from here on a line may not be a row
                break
    if widths and (width := max(widths[0], min(widths[-2:]))) > len(names):
        why = f"{shown!r} names {len(names)} column(s), and rows below it have {width}; if it is a title, {_FIX}"
        raise lines.broken(why, line)
    lines.begin_item(after)


def _row(names: list[str], separator: str, lines: TextLines) -> Json:
    cells = _cells(lines, separator)
    if not (filled := len(_trimmed(cells))):
        return BLANK
    if not filled <= len(names) <= len(cells):
        why = f"the row has {len(cells)} cell(s), and the header ({separator.join(names)[:80]}) has {len(names)}"
        return BadValue(why, "bad_row", lines.number)
    if cells[0] == names[0] and cells[: len(names)] == names and len(names) > 1:
        return BLANK  # files that were joined, or a header on every page
    return dict(zip(names, cells, strict=False))


def _cells(lines: TextLines, separator: str) -> list[str]:
    """Spaces around a value are dropped, unless they are inside its quotes."""
    first, (parsed, again) = lines.number + 1, tee(lines)
    try:
        cells = next(csv.reader(parsed, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise lines.broken(f"not valid CSV ({error}); check the quotes in this row", first) from None
    text = "".join(islice(again, lines.number + 1 - first))
    quoted = {found.replace('""', '"') for found in _QUOTED.findall(text)}
    return [cell if cell in quoted else cell.strip(" ") for cell in cells]


def _trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]
