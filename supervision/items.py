"""Cuts a file or a request into its items: one JSON value, an array, NDJSON, or objects one after another.

It matches quotes and brackets and builds no value, in one pass. Whether an item is valid JSON is for its reader to say.
"""

import codecs
import re
from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import NamedTuple

import orjson

from recloser.actors.values import BadValue

_STRING = rb'"(?:[^"\\\r\n]++|\\.)*+"'
_TO_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|%s){0,1000}+' % _STRING)
_SCALAR = re.compile(rb'%s|[^\s,"{}\[\]]*+' % _STRING)
_SPACE = re.compile(rb"(?:\s++|\xef\xbb\xbf)*+")
_AFTER_ELEMENT = re.compile(rb"\s*+(?:,\s*+(?!%s\s*:|\})|(?=[\]{]))" % _STRING)
_AFTER_VALUE = re.compile(rb"[ \t]*+(?:\{|\xef|[\r\n]\s*+(?![,}\]])|\Z)")
_LINE_END = re.compile(rb"[\r\n]")
_FRESH_LINE = re.compile(rb"[\r\n](?=[^\s}\]])")
_FRESH_RECORD = re.compile(rb'[\r\n](?=[^\s}\]"])')
_CLOSER_OF = {b"{": b"}", b"[": b"]"}
_BYTES_PER_PAUSE = 8 << 10

_Span = tuple[int, int | BadValue]
_Scanning = Generator[None, None, tuple[int, bool]]


class Piece(NamedTuple):
    line: int
    data: bytes | BadValue
    """The item's text, which the intake parses, or why no more items can be told apart."""


def cut(data: bytes) -> tuple[bool, Iterator[Piece]]:
    """Whether `data` is a batch rather than one item, and its items."""
    try:
        data = without_mark(data)
    except BadValue as error:
        return False, iter([Piece(1, error)])
    pieces = filter(None, scan(data))
    first = list(islice(pieces, 2))
    return len(first) != 1 or is_array(data), chain(first, pieces)


def without_mark(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadValue("the text is UTF-16; save it as UTF-8")
    return data.removeprefix(codecs.BOM_UTF8)


def is_one(data: bytes) -> bool:
    """A quick test for the usual request, which spares it the scan."""
    try:
        return type(orjson.loads(data)) is dict
    except orjson.JSONDecodeError:
        return False


def is_array(data: bytes) -> bool:
    return data.startswith(b"[", _skip(data, 0))


def scan(data: bytes) -> Iterator[Piece | None]:
    """The items, with a None now and then inside a long one, where the caller can let others run."""
    newline, line, counted = b"\n" if b"\n" in data else b"\r", 1, 0
    for span in _spans(data):
        if span is None:
            yield None
            continue
        start, end = span
        line, counted = line + data.count(newline, counted, start), start
        yield Piece(line, end if isinstance(end, BadValue) else data[start:end].rstrip())


def _spans(data: bytes) -> Iterator[_Span | None]:
    at = _skip(data, 0)
    if is_array(data):
        first_line_end = _next(_LINE_END, data, at)
        if _skip(data, first_line_end) == len(data) or not (yield from _close(data, at, first_line_end))[1]:
            return (yield from _elements(data, _skip(data, at + 1)))
    return (yield from _values(data, at))


def _elements(data: bytes, at: int) -> Iterator[_Span | None]:
    """An array has no sure place to go on from, so an item whose end is in doubt is the last."""
    while not data.startswith(b"]", at):
        if data.startswith((b"{", b"["), at):
            end, closed = yield from _close(data, at, len(data))
        else:
            closed = (end := _end_of(_SCALAR, data, at)) > at
        if not closed or not (after := _AFTER_ELEMENT.match(data, end)):
            cut_short = _skip(data, _next(_LINE_END, data, end)) == len(data) and not data.rstrip().endswith(b"]")
            why = (
                "the array is not closed, so it may be cut short" if cut_short else "a quote, bracket or comma is amiss"
            )
            yield at, BadValue(f"not valid JSON: {why}; this item and any after it were not read")
            return
        yield at, end
        at = after.end()
    if (at := _skip(data, at + 1)) < len(data):
        yield at, BadValue("not valid JSON: text follows the array, and was not read")


def _values(data: bytes, at: int) -> Iterator[_Span | None]:
    """After a broken value, reading goes on at the next line that is not indented."""
    is_first = True
    while at < len(data):
        if not data.startswith((b"{", b"["), at):
            yield at, (end := _next(_FRESH_LINE, data, at))
        else:
            end, closed = yield from _close(data, at, len(data))
            if not (closed and _AFTER_VALUE.match(data, end)):
                end = _next(_FRESH_RECORD, data, max(at, end - 1))
                one_document = is_first and end == len(data)
                while not one_document and (cut_at := _next(_FRESH_RECORD, data, at)) < end:
                    yield at, cut_at
                    at = _skip(data, cut_at)
            yield at, end
        at, is_first = _skip(data, end), False


def _close(data: bytes, at: int, limit: int) -> _Scanning:
    """Where the value that opens at `at` ends, and True; or where it is plainly broken, and False."""
    closers, pause_at = bytearray(), at + _BYTES_PER_PAUSE
    while at < limit:
        if closer := _CLOSER_OF.get(mark := data[at : at + 1]):
            if closers and data[at - 1] in b"\r\n" and data[max(0, at - 80) : at].rstrip()[-1:] not in b",:[":
                break  # no value can stand here, so this line starts a record
            closers += closer
            at += 1
        elif closers.endswith(mark):
            closers.pop()
            at += 1
            if not closers:
                return at, True
        elif _end_of(_TO_BRACKET, data, at) == at:
            break
        if (at := _end_of(_TO_BRACKET, data, at)) > pause_at:
            pause_at = at + _BYTES_PER_PAUSE
            yield None
    return at, False


def _end_of(pattern: re.Pattern[bytes], data: bytes, at: int) -> int:
    match = pattern.match(data, at)
    return match.end() if match else at


def _next(pattern: re.Pattern[bytes], data: bytes, at: int) -> int:
    match = pattern.search(data, at)
    return match.start() if match else len(data)


def _skip(data: bytes, at: int) -> int:
    return _end_of(_SPACE, data, at)
