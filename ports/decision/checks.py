"""Checks of single values, whose refusals name the field."""

from collections.abc import Callable
from typing import Any

from recloser import Invalid

Validator = Callable[[Any, Any, Any], None]


def parse(field: str, parser: Callable[[str], object], text: str) -> None:
    try:
        parser(text)
    except ValueError as error:
        raise Invalid(field, str(error)) from None


def parsed_by(parser: Callable[[str], object]) -> Validator:
    return lambda _, attribute, text: None if text is None else parse(attribute.name, parser, text)


def within(low: float, high: float, hint: str = "") -> Validator:
    def check(_: object, attribute: Any, value: Any) -> None:
        if value is not None and not low <= float(value) <= high:
            raise Invalid(attribute.name, f"must be from {low:,} to {high:,}{hint}")

    return check


def filled(_: object, attribute: Any, value: Any) -> None:
    if not value:
        raise Invalid(attribute.name, "must not be empty")


def unique(field: str, names: list[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise Invalid(field, f"`{name}` is listed twice")
        seen.add(name)


share = within(0, 1, "; write 20% as 0.2")
amount = within(0, 10**12)
positive = within(0.001, 10**12)
