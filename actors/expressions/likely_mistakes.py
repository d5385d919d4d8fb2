"""What JMESPath accepts and then reads otherwise than it was meant. Each is refused at load, with its remedy."""

import json
import re
from collections.abc import Iterator

import attrs
from jmespath.lexer import Lexer

from ..model.headers import is_kept
from ..model.outcomes import Error
from ..model.values import BadValue, Json, parse
from ..settings.conf_errors import unknown

CHAINS = {"subexpression", "index_expression", "projection", "value_projection", "filter_projection", "flatten"}
"""Nodes whose later children work on what the first one gave."""

_FIRST_CHILD_READS_ROOT = CHAINS | {"pipe"}
_COMPARATORS = {"eq", "ne", "lt", "lte", "gt", "gte"}
_WORDS = ("true", "false", "null")
_FIELDS = {"case": ("id", "route", "degraded", "now", "index"), "error": tuple(attrs.fields_dict(Error))}
_LITERAL = re.compile(r"`((?:\\.|[^`\\])*)`", re.DOTALL)
_LITERAL_NESTING = 64


def refuse_likely_mistakes(text: str, tree: Json, roots: tuple[str, ...]) -> None:
    _refuse_in_tokens(text)
    for name, field in root_reads(tree):
        if name not in roots and name != "@":
            raise ValueError(_unknown_root(name, roots))
        if field and field not in _FIELDS.get(name, [field]):
            raise ValueError(unknown(f"field of `{name}`:", field, _FIELDS[name]))
        if name == "headers" and field != field.lower():
            raise ValueError(f'the names of headers are in lower case; write headers."{field.lower()}"')
        if name == "headers" and field and not is_kept(field):
            raise ValueError(f"the header `{field}` is never kept; routes see `x-...` headers that name no credential")
    for parent, node in _pairs({"type": "", "children": [tree]}):
        _refuse_in_node(parent, node)


def literals(text: str) -> Iterator[re.Match[str]]:
    """Each pair of backticks, with what they hold as group 1."""
    starts = (token["start"] for token in _tokens(text) if token["type"] == "literal")
    return filter(None, (_LITERAL.match(text, start) for start in starts))


def literal_value(literal: re.Match[str]) -> Json:
    try:
        return parse(literal[1].replace("\\`", "`").encode(), _LITERAL_NESTING)
    except BadValue:
        raise ValueError(f"backticks hold JSON, and {literal[0]} is not; text goes in single quotes") from None


def nodes(node: Json) -> Iterator[Json]:
    yield node
    yield from (child for _, child in _pairs(node))


def root_reads(node: Json, field: str = "") -> Iterator[tuple[str, str]]:
    """Each name that is looked up at the root (`@` for the root itself), with the field read from it, if any."""
    kind = node["type"]
    children = node["children"]
    if kind == "field":
        yield node["value"], field
    elif kind in ("current", "identity"):
        yield "@", ""
    elif kind == "subexpression":
        first_field = next((name for name, _ in root_reads(children[1])), "")
        yield from root_reads(children[0], "" if first_field == "@" else first_field)
    elif kind not in ("expref", "slice"):
        for child in children[: 1 if kind in _FIRST_CHILD_READS_ROOT else None]:
            yield from root_reads(child)


def _pairs(node: Json) -> Iterator[tuple[Json, Json]]:
    for child in node["children"]:
        if isinstance(child, dict):
            yield node, child
            yield from _pairs(child)


def _refuse_in_node(parent: Json, node: Json) -> None:
    kind = node["type"]
    children = node["children"]
    if kind in CHAINS and children[0]["type"] == "not_expression":
        raise ValueError("`!a.b` is read as `(!a).b`, which is always null; write `!(a.b)`")
    if kind == "expref" and parent["type"] != "function_expression":
        raise ValueError("`&` belongs in the arguments of a function such as `sort_by`")


def _tokens(text: str) -> list[Json]:
    return list(Lexer().tokenize(text))


def _refuse_in_tokens(text: str) -> None:
    tokens: list[Json] = [{"type": ""}, *_tokens(text)]
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        kind = token["type"]
        value = token["value"]
        is_whole = before["type"] != "dot" and after["type"] not in ("dot", "colon", "lbracket")
        if kind == "unquoted_identifier" and is_whole and value.lower() in _WORDS:
            raise ValueError(f"`{value}` is read as a field's name; write the value in backticks, as `{value.lower()}`")
        if kind == "quoted_identifier" and is_whole and before["type"] in _COMPARATORS:
            raise ValueError(f"{json.dumps(value)} is read as a field's name; for text, write '{value}'")


def _unknown_root(name: str, roots: tuple[str, ...]) -> str:
    if name == "error":
        return "`error` exists only inside a catch"
    return f"{unknown('root name', name, roots)} (for a field, write body.{name}; for text, '{name}' in single quotes)"
