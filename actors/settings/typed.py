"""Plain values into typed settings, strictly, with a mistake for each value that does not fit."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from decimal import Decimal, InvalidOperation
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
import cattrs.cols
import cattrs.gen

from ..model.errors import Invalid
from ..model.values import Json
from .conf_errors import ConfError, Mistake, Where, unknown
from .documents import Lines, located, read_document

T = TypeVar("T")


def read_file(path: Path, shape: type[T]) -> T:
    """A YAML or JSON file as `shape`, such as an attrs class. Raises a ValueError that names each bad line."""
    lines: Lines = {}
    with located(lines):
        return structure(read_document(path, str(path), lines), shape, (str(path),), path.parent)


def structure(value: Json, shape: type[T], where: Where, folder: Path | None = Path()) -> T:
    """`value` as `shape`. A relative `Path` in it is taken from `folder`, and with None any is refused."""
    try:
        return _converter(folder).structure(value, shape)
    except Exception as error:
        raise ConfError(*mistakes_in(error, where)) from None


def keys_of(shape: type) -> list[str]:
    """The fields of an attrs class or a dataclass that a file may give."""
    fields = attrs.fields(shape) if attrs.has(shape) else dataclasses.fields(shape)
    return [key.name for key in fields if key.init]


@cache
def _converter(folder: Path | None) -> cattrs.Converter:
    converter = cattrs.Converter(forbid_extra_keys=True)
    for kind, hook in {bool: _flag, int: _whole, float: _number, Decimal: to_decimal, str: _text}.items():
        converter.register_structure_hook(kind, hook)
    converter.register_structure_hook(Path, lambda value, _: _path(value, folder))
    converter.register_structure_hook_func(_is_literal, _word)
    check_containers(converter, null_is_empty=True)
    return converter


def check_containers(converter: cattrs.Converter, *, null_is_empty: bool) -> None:
    """Left alone, the library would take text for a list of its letters."""

    def guarded(kind: type, what: str, make: Callable[[Any], Callable[[Json, Any], Any]]) -> Callable[[Any], Any]:
        def factory(shape: Any) -> Callable[[Json, Any], Any]:
            inner = make(shape)
            return lambda value, _: inner(
                expect(kind() if value is None and null_is_empty else value, kind, what), shape
            )

        return factory

    def sequence(shape: Any) -> Callable[[Json, Any], Any]:
        inner = cattrs.cols.list_structure_factory(list[get_args(shape)[0]], converter)  # type: ignore[arg-type,misc]
        return lambda value, _: get_origin(shape)(inner(value, shape))

    converter.register_structure_hook_factory(
        is_record, guarded(dict, "a mapping", lambda shape: cattrs.gen.make_dict_structure_fn(shape, converter))
    )
    converter.register_structure_hook_factory(
        cattrs.cols.is_mapping,
        guarded(dict, "a mapping", lambda shape: cattrs.cols.mapping_structure_factory(shape, converter)),
    )
    converter.register_structure_hook_factory(_is_list, guarded(list, "a list", sequence))


def is_record(shape: Any) -> bool:
    return isinstance(shape, type) and (attrs.has(shape) or dataclasses.is_dataclass(shape))


def _is_literal(shape: Any) -> bool:
    origin: object = get_origin(shape)
    return origin is Literal


def _is_list(shape: Any) -> bool:
    return get_origin(shape) in (list, set, frozenset) or (get_origin(shape) is tuple and ... in get_args(shape))


def expect(value: Json, kinds: type | tuple[type, ...], what: str) -> Any:
    if not isinstance(value, kinds) or (isinstance(value, bool) and kinds is not bool):
        found = {dict: "a mapping", list: "a list", type(None): "nothing"}.get(type(value), f"`{value}`")
        raise ValueError(f"expected {what}, found {found}")
    return value


def _flag(value: Json, _: type) -> bool:
    return bool(expect({"true": True, "false": False}.get(str(value), value), bool, "true or false"))


def _text(value: Json, _: type) -> str:
    return str(expect(value, (str, int), "text (put it in quotes)"))


def _path(value: Json, folder: Path | None) -> Path:
    if folder is None:
        raise ValueError("names a file, which only the registry or a plant's file may do")
    return folder / _text(value, str)


def to_decimal(value: Json, _: type) -> Decimal:
    """Text is taken too, since `${NAME}` always yields text."""
    try:
        number = Decimal(str(expect(value, (int, float, str), "a number")))
        if math.isfinite(number):
            return number
    except InvalidOperation:
        pass
    raise ValueError(f"expected a plain number such as 1250.5, found `{value}`")


def _number(value: Json, kind: type) -> float:
    return float(to_decimal(value, kind))


def _whole(value: Json, kind: type) -> int:
    number = to_decimal(value, kind)
    if number != int(number) or abs(number) >= 2**62:
        raise ValueError(f"expected a whole number, found `{value}`")
    return int(number)


def _word(value: Json, shape: Any) -> Any:
    if value not in get_args(shape):
        raise ValueError(unknown("value", value, get_args(shape)))
    return value


def mistakes_in(error: BaseException, where: Where) -> Iterator[Mistake]:
    if isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        noted, plain = error.group_exceptions()
        for inner, note in noted:
            key = note.name if isinstance(note, cattrs.AttributeValidationNote) else note.index
            if isinstance(inner, KeyError):
                yield Mistake(where, f"missing key `{key}`")
            else:
                yield from mistakes_in(inner, (*where, key))
        for inner in plain:
            yield from mistakes_in(inner, where)
    elif isinstance(error, cattrs.ForbiddenExtraKeysError):
        for key in sorted(error.extra_fields):
            yield Mistake((*where, key), unknown("key", key, keys_of(error.cl)))
    elif isinstance(error, Invalid) and error.field:
        yield Mistake((*where, *error.field.split(".")), str(error).removeprefix(f"{error.field}: "))
    else:
        yield Mistake(where, str(error.args[0]) if error.args else type(error).__name__)
