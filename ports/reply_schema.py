"""The JSON Schema that a model's reply must match, and how the JSON is found in the reply's text."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NoReturn

import jsonschema_rs
import orjson

from recloser.actors.values import BadValue, Json, encode, parse

_MAX_NESTING = 128
_THOUGHTS = re.compile(r"\s*<think>.*?</think>", re.DOTALL)
_LANGUAGE = re.compile(r"json[c5]?", re.IGNORECASE)
_FENCE = "```"


class ReplySchema:
    def __init__(self, data: bytes) -> None:
        self.text, self.value = data.decode(), orjson.loads(data)
        try:
            self._validator = jsonschema_rs.validator_for(self.value, validate_formats=True, retriever=_never_fetch)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def value_in(self, text: str) -> Json:
        """Raises `BadValue` unless the text is, or fences, one JSON value that matches."""
        value = _json_in(text)
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            place = "/".join(map(str, error.instance_path))
            raise BadValue(f"against the schema at /{place}: {error.message}") from None
        return value


def schema_of(value: Json) -> ReplySchema:
    """Raises a ValueError that says why `value` cannot serve."""
    if not isinstance(value, dict):
        raise ValueError("expected a JSON Schema, which is a mapping")
    return _compiled(encode(value))


_compiled = lru_cache(maxsize=256)(ReplySchema)


def subschemas(schema: Json) -> Iterator[Json]:
    """The schema, and those under the keywords that the APIs' constrained decoding knows."""
    yield schema
    if isinstance(schema, dict):
        named = [child for key in ("properties", "$defs") for child in schema.get(key, {}).values()]
        for child in [*named, *schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]:
            yield from subschemas(child)


def is_of_type(schema: Json, name: str) -> bool:
    types = schema.get("type")
    return name in types if isinstance(types, list) else bool(types == name)


def is_typed(schema: Json) -> bool:
    """Whether it says what a value is, and does not allow just anything."""
    if not isinstance(schema, dict) or (is_of_type(schema, "array") and "items" not in schema):
        return False
    return not schema.keys().isdisjoint(("type", "anyOf", "enum", "const", "$ref"))


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError("a `$ref` may only point into the schema itself")


def _json_in(text: str) -> Json:
    if thoughts := _THOUGHTS.match(text):
        text = text[thoughts.end() :]
    try:
        return parse(text.encode(), _MAX_NESTING)
    except BadValue:
        if text.count(_FENCE) < 2:
            raise
    # From the first fence to the last: backticks in a value do no harm, and two blocks are refused as ambiguous.
    fenced = text[text.index(_FENCE) : text.rindex(_FENCE)].strip("`")
    language = _LANGUAGE.match(fenced)
    return parse(fenced[language.end() if language else 0 :].encode(), _MAX_NESTING)
