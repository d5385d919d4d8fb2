"""YAML 1.2 (and so JSON) files as plain values, with the line that each value stands on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from attrs import evolve

from ..model.exact_numbers import exact_float
from ..model.values import Json
from .conf_errors import ConfError, Mistake, Where

MAX_BYTES = 4 << 20
MAX_VALUES = 200_000
MAX_NESTING = 64

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?|[0-9]+[eE][-+]?[0-9]{1,2})")

Lines = dict[Where, int]


def read_document(path: Path, name: str, lines: Lines) -> Json:
    """The file's value. Adds the line of each of its parts to `lines`, under `name`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfError(Mistake((name,), f"larger than the limit of {MAX_BYTES:,} bytes"))
        return _Reader(yaml.parse(data, yaml.CSafeLoader), lines).document((name,))
    except OSError as error:
        raise ConfError(Mistake((name,), f"cannot be read: {error.strerror}")) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        why = _invisible_cause(data, line) or f"{error.problem} {error.context or ''}".rstrip()
        raise ConfError(Mistake((name,), f"not valid YAML: {why}", line)) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        why = "holds a control character" if "control" in error.reason else "not UTF-8 text; save it as UTF-8"
        raise ConfError(Mistake((name,), why, line)) from None


def _invisible_cause(data: bytes, line: int) -> str | None:
    """What cannot be seen in an editor. It misleads the parser, which may notice only on a later line."""
    for number, text in reversed(list(enumerate(data.splitlines()[:line], 1))[-3:]):
        if re.match(rb" *\t", text):
            return f"line {number} is indented with a tab; use spaces"
        if re.search(rb"(^ *|[:-])\xc2\xa0", text):
            return f"line {number} has a no-break space; type a plain one"
        if text.startswith(b"```"):
            return f"line {number} is a Markdown fence"
    return None


@contextmanager
def located(lines: Lines) -> Iterator[None]:
    """Gives each mistake raised inside it the line of the nearest value that has one."""
    try:
        yield
    except ConfError as error:
        raise ConfError(*(evolve(m, line=m.line or _line(m.where, lines)) for m in error.mistakes)) from None


def _line(where: Where, lines: Lines) -> int:
    return next((lines[where[:end]] for end in range(len(where), 0, -1) if where[:end] in lines), 0)


class _Reader:
    def __init__(self, events: Iterator[yaml.Event], lines: Lines) -> None:
        self._events = events
        self._lines = lines
        self._anchors: dict[str, tuple[Json, int, int]] = {}
        self._count = 0
        self._depth = 0

    def document(self, where: Where) -> Json:
        values: list[Json] = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                if (value := self._value(next(self._events), where)) is not None:
                    values.append(value)
                if len(values) > 1:
                    raise _refusal(event, where, "a second YAML document; a file holds one")
        return values[0] if values else None

    def _value(self, event: yaml.Event, where: Where) -> Json:
        assert isinstance(event, yaml.NodeEvent)
        self._lines.setdefault(where, _line_of(event))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _refusal(
                    event, where, f"`*{event.anchor}` names no anchor; put text that starts with * in quotes"
                )
            value, size, height = self._anchors[event.anchor]
            self._grow(event, where, size, height)
            return value
        if tag := getattr(event, "tag", None):
            raise _refusal(event, where, f"YAML reads `{tag}` as a tag; put the value in quotes")
        count = self._count
        depth = self._depth
        self._depth = 0
        self._grow(event, where, 1, 0)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else _plain(event.value)
        else:
            value = self._mapping(where) if isinstance(event, yaml.MappingStartEvent) else self._sequence(where)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - count, self._depth - len(where)
        self._depth = max(depth, self._depth)
        return value

    def _grow(self, event: yaml.Event, where: Where, size: int, height: int) -> None:
        self._count += size
        self._depth = max(self._depth, len(where) + height)
        if self._count > MAX_VALUES:
            raise _refusal(event, where[:1], f"more than the limit of {MAX_VALUES:,} values, counting aliases")
        if self._depth > MAX_NESTING:
            raise _refusal(event, where[:1], f"nested deeper than the limit of {MAX_NESTING}")

    def _sequence(self, where: Where) -> list[Json]:
        items: list[Json] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, (*where, len(items))))
        return items

    def _mapping(self, where: Where) -> dict[str, Json]:
        found: dict[str, Json] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise _refusal(event, where, "a key must be text; put a value that starts with { or [ in quotes")
            place = (*where, event.value)
            if event.value in found:
                raise _refusal(event, place, f"duplicate key; it is also on line {self._lines[place]}")
            self._lines[place] = _line_of(event)
            found[event.value] = self._value(next(self._events), place)
        merged = found["<<"] if isinstance(found.get("<<"), list) else [found.get("<<")]
        if not all(isinstance(source, dict) for source in merged):
            return found
        del found["<<"]
        return {key: value for source in [*reversed(merged), found] for key, value in source.items()}


def _plain(text: str) -> Json:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return exact_float(text) if len(text) < 100 and _FLOAT.fullmatch(text) else text


def _line_of(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0


def _refusal(event: yaml.Event, where: Where, message: str) -> ConfError:
    return ConfError(Mistake(where, message, _line_of(event)))
