"""Cuts a file or a request into its items: one JSON value, an array, NDJSON, or objects one after another."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from recloser.actors.values import BadValue

_DECODER = json.JSONDecoder(parse_int=str, strict=False)
_SPACE = re.compile(r"[\s\ufeff]*")
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")


class Piece(NamedTuple):
    line: int
    data: bytes | BadValue
    """The item's text, which the intake parses, or why no more items can be told apart."""


def cut(data: bytes) -> tuple[bool, Iterator[Piece]]:
    """Whether `data` is a batch rather than one item, and its items."""
    data = data.removeprefix(codecs.BOM_UTF8)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False, iter([Piece(1, BadValue("the text is UTF-16; save it as UTF-8"))])
    is_array = data.lstrip()[:1] == b"["
    if not is_array and _is_json(data):
        return False, iter([Piece(1, data)])
    first = [piece for _, piece in zip(range(3), _lines(data), strict=False)]
    if len(first) == 1 and not is_array and not re.search(rb"}\s*{", data):
        return False, iter([Piece(1, data)])
    if not is_array and len(first) > 1 and any(_is_record(piece.data) for piece in first):
        return True, _lines(data)
    return True, _values(data.decode(errors="surrogateescape"), is_array)


def _is_json(data: bytes) -> bool:
    try:
        orjson.loads(data)
    except orjson.JSONDecodeError:
        return False
    return True


def _is_record(line: bytes | BadValue) -> bool:
    """Indented lines belong to a larger, printed value."""
    return isinstance(line, bytes) and line.startswith(b"{") and line.rstrip().endswith(b"}")


def _lines(data: bytes) -> Iterator[Piece]:
    for number, match in enumerate(_LINE.finditer(data), 1):
        if line := match[0].removeprefix(codecs.BOM_UTF8).rstrip():
            yield Piece(number, line)


def _values(text: str, in_array: bool) -> Iterator[Piece]:
    line, counted, at = 1, 0, _skip(text, 0)
    if in_array:
        at = _skip(text, at + 1)
    while at < len(text) and not (in_array and text[at] == "]"):
        line, counted = line + text.count("\n", counted, at), at
        try:
            end = _DECODER.raw_decode(text, at)[1]
        except json.JSONDecodeError as error:
            why = f"not valid JSON: {error.msg} at column {error.colno}; nothing after it was read"
            yield Piece(line, BadValue(why, line=error.lineno - line + 1))
            return
        except RecursionError:
            yield Piece(line, BadValue("nested too deeply; nothing after it was read", "limit_nesting"))
            return
        yield Piece(line, text[at:end].encode(errors="surrogateescape"))
        at = _skip(text, end)
        if text[at : at + 1] == ",":
            at = _skip(text, at + 1)
    if in_array and (at == len(text) or _skip(text, at + 1) < len(text)):
        why = "the array is not closed, so the text may be cut short" if at == len(text) else "text follows the array"
        yield Piece(line + text.count("\n", counted, at), BadValue(f"not valid JSON: {why}"))


def _skip(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at
