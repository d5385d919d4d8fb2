"""Tables and JSON for the terminal. Users' text is only ever text here."""

import sys
from collections.abc import Iterable, Sequence

import click
import orjson
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recloser.supervision.logs import printable

_STYLES = {
    "green": "running closed terminal completed ok",
    "yellow": "queued retry_wait terminalizing half_open restarting stopped paused duplicate parked",
    "red": "failed failed_infra timed_out cancelled open held_down refused",
}
_STYLE_OF = {word: style for style, words in _STYLES.items() for word in words.split()}
_PLAIN_ROWS = 500
"""Past this many rows, laying out a table takes longer than reading it."""


def console() -> Console:
    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 400)


def cell(value: object) -> Text:
    text = _text(value)
    return Text(text, _STYLE_OF.get(text, ""))


def _text(value: object) -> str:
    return printable(", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value))


def print_json(value: object) -> None:
    click.echo(orjson.dumps(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, squeeze_last: bool = False) -> None:
    """Columns that are empty in every row are left out. With `squeeze_last`, the last is cut to fit a terminal."""
    texts = [[_text(value) for value in row] for row in rows]
    kept = [n for n in range(len(headings)) if any(row[n] for row in texts) or not texts]
    if len(texts) > _PLAIN_ROWS or not sys.stdout.isatty():
        widths = {n: max(len(row[n]) for row in [headings, *texts]) for n in kept}
        lines = (
            "  ".join(row[n].ljust(widths[n]) for n in kept).rstrip() for row in [[h.upper() for h in headings], *texts]
        )
        return click.echo("\n".join(lines))
    table = Table(box=None, pad_edge=False, header_style="bold", expand=squeeze_last and kept[-1] == len(headings) - 1)
    for n in kept:
        squeezed = table.expand and n == kept[-1]
        table.add_column(
            headings[n].upper(),
            no_wrap=squeezed,
            overflow="ellipsis" if squeezed else "fold",
            ratio=1 if squeezed else None,
        )
    for row in texts:
        table.add_row(*(cell(row[n]) for n in kept))
    return console().print(table)
