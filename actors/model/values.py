"""JSON values. Whatever enters the runtime passes here, so it is stored and sent unchanged, or refused by name."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias

import orjson

from .errors import RecloserError
from .exact_numbers import ExactFloat, as_decimal, exact_float

Json: TypeAlias = Any

_SHAPE = bytes.maketrans(b"123456789.E", b"0000000000e")
_LONG_NUMBER = b"0" * 16
"""A float holds any number with fewer digits, unless it is tiny."""
_NEGATIVE_EXPONENT = b"0e-"
"""It is quicker to look for than a tiny number."""
_TINY_NUMBER = b"0e-000"
_ALL_BUT_NUMBERS = bytes(set(range(256)) - set(b"0123456789.,"))
_FEW_ITEMS = 8
_NOT_JSON = {
    ("NaN", "Infinity", "-Infinity"): "NaN or Infinity (send null, or leave the field out)",
    ("//", "/*", "#"): "a comment",
    ("```",): "a Markdown fence",
    ("'", "\u201c", "\u201d"): 'a quote other than "',
}


class BadValue(RecloserError, ValueError):
    """The value is not JSON that can be kept exactly, or is past a limit."""

    def __init__(self, message: str, code: str = "bad_json", line: int = 1) -> None:
        super().__init__(message)
        self.code = code
        self.line = line


def over_limit(name: str, limit: int) -> BadValue:
    return BadValue(f"over the limit `limits.{name}` of {limit:,}", f"limit_{name}")


def parse(data: bytes, nesting: int) -> Json:
    return _unrounded(_loaded(data, nesting), data)


def encode(value: Json) -> bytes:
    try:
        return orjson.dumps(value, _digits)
    except orjson.JSONEncodeError as error:
        return _with_long_integers(value, error, _digits)


class Encoded:
    """A value that nobody changes, with its text. Where it is passed on as it is, it need not be written again."""

    __slots__ = ("_text", "_value")

    def __init__(self, value: Json, text: bytes) -> None:
        self._value = value
        self._text = orjson.Fragment(text)

    def encode_within(self, value: Json) -> bytes:
        """As `encode`. It looks for its own value at the top, and among the items of a short list or map."""
        own = self._value
        if value is own:
            value = self._text
        elif type(value) is list and len(value) <= _FEW_ITEMS:
            value = [self._text if item is own else item for item in value]
        elif type(value) is dict and len(value) <= _FEW_ITEMS:
            value = {name: self._text if item is own else item for name, item in value.items()}
        return encode(value)


def decode(data: bytes) -> Json:
    """The inverse of `encode`, for JSON text that the runtime wrote itself."""
    value = orjson.loads(data)
    try:
        if orjson.dumps(value) == data:  # the quickest proof that no number was rounded
            return value
    except orjson.JSONEncodeError:  # it is nested too deeply to be written
        pass
    return _unrounded(value, data)


def settle(value: Json, nesting: int) -> tuple[Json, bytes]:
    """A private copy of a value that users' code made, with its JSON text."""
    try:
        data = orjson.dumps(value)
    except orjson.JSONEncodeError:  # it holds a long number, or is no JSON
        data = encode(value)
        twin = _loaded(data, nesting)
    else:
        twin = _loaded(data, nesting)
        if twin == value:
            return twin, data
    try:  # a tuple or a date has changed harmlessly, but NaN has just become null
        if b"null" in data:
            json.dumps(value, allow_nan=False, default=_field_values)
    except ValueError:
        raise BadValue("not a JSON value: NaN or infinity") from None
    return _unrounded(twin, data), data


def snapshot(value: Json, nesting: int) -> Json:
    """Stands for the value as it is now, in whatever is encoded later. It is cheaper than a copy."""
    data = encode(value)
    return orjson.Fragment(settle(value, nesting)[1] if b"null" in data else data)  # NaN would be null too


def copy(value: Json) -> Json:
    try:
        return orjson.loads(orjson.dumps(value))
    except orjson.JSONEncodeError:  # it holds a long number, or is no JSON
        return decode(encode(value))


def rounded(value: Json) -> Json:
    """A copy in which each long number is a plain float, for a library that takes nothing else."""
    return orjson.loads(encode(value))


def digest(value: Json) -> bytes:
    """Sixteen bytes that stand for the value, whatever its key order."""
    try:
        data = orjson.dumps(value, _significant_digits, orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError as error:
        data = _with_long_integers(value, error, _significant_digits, orjson.OPT_SORT_KEYS)
    return hashlib.sha256(data).digest()[:16]


def _loaded(data: bytes, nesting: int) -> Json:
    """With long numbers rounded."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:  # the rest of the wording varies with the release
            raise over_limit("nesting", nesting) from None
        raise BadValue(f"not valid JSON: {_cause(error)} at column {error.colno}", line=error.lineno) from None
    brackets = len(data) - len(data.replace(b"[", b"").replace(b"{", b""))  # several times as quick as `count`
    if brackets > nesting and _deeper_than(value, nesting):
        raise over_limit("nesting", nesting)
    return value


def _unrounded(value: Json, data: bytes) -> Json:
    """`value` is what orjson made of `data`. It rounds long numbers, so text that has one is read again, slowly."""
    shape = data.translate(_SHAPE)
    if _LONG_NUMBER not in shape and (_NEGATIVE_EXPONENT not in shape or _TINY_NUMBER not in shape):
        return value
    try:
        if orjson.dumps(value).translate(None, _ALL_BUT_NUMBERS) == data.translate(None, _ALL_BUT_NUMBERS):
            return value
        return json.loads(data, parse_float=exact_float)
    except (ValueError, orjson.JSONEncodeError) as error:
        raise BadValue(f"not JSON that can be kept: {error}") from None


def _digits(value: object) -> orjson.Fragment:
    if isinstance(value, ExactFloat) or (isinstance(value, Decimal) and value.is_finite()):
        return orjson.Fragment(str(value))
    if isinstance(value, datetime):  # a subclass, such as what `ctx.now()` gives
        return orjson.Fragment(f'"{value.isoformat()}"')
    if fields := getattr(type(value), "__attrs_attrs__", None):  # orjson knows dataclasses by itself
        return orjson.Fragment(encode({field.name: getattr(value, field.name) for field in fields}))
    raise TypeError


def _field_values(value: Any) -> list[object]:
    """What `encode` writes of a dataclass or an attrs instance. orjson leaves out a dataclass's private fields."""
    if dataclasses.is_dataclass(value):
        names = getattr(value, "__dict__", None) or [field.name for field in dataclasses.fields(value)]
        return [getattr(value, name, None) for name in names if not name.startswith("_")]
    return [getattr(value, field.name) for field in getattr(value, "__attrs_attrs__", ())]


def _significant_digits(value: object) -> orjson.Fragment:
    """Zeros at the end make no other number."""
    if not isinstance(value, ExactFloat):
        raise TypeError
    mantissa, _, exponent = f"{as_decimal(value):e}".partition("e")
    return orjson.Fragment(f"{mantissa.rstrip('0').rstrip('.')}e{exponent}")


def _with_long_integers(value: Json, error: Exception, default: Callable[[object], object], option: int = 0) -> bytes:
    """orjson refuses an integer past 64 bits, and does not ask `default` about it."""
    if "64-bit" in str(error):
        try:
            return orjson.dumps(_spelled_out(value), default, option)
        except (orjson.JSONEncodeError, ValueError, OverflowError, RecursionError) as other:
            error = other
    raise BadValue(f"not a JSON value: {error}") from None


def _spelled_out(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _spelled_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled_out(item) for item in value]
    if type(value) is int and not -(2**63) <= value < 2**64:
        float(value)  # past a float's range it could not be read back
        return orjson.Fragment(str(value))
    return value


def _cause(error: orjson.JSONDecodeError) -> str:
    found = (cause for starts, cause in _NOT_JSON.items() if error.doc.startswith(starts, error.pos))
    if "infinity" in error.msg:
        return "a number past 1e308 (send it as text)"
    return "text that is not UTF-8" if "UTF-8" in error.msg else next(found, error.msg)


def _deeper_than(value: Json, limit: int) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True
