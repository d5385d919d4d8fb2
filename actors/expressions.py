"""JMESPath over an exchange, with its silent traps refused at load."""

import math
import re
from collections.abc import Iterator
from typing import Any

import jmespath
from jmespath import functions, visitor
from jmespath.exceptions import JMESPathError
from jmespath.lexer import Lexer

from recloser.actors.mistakes import unknown
from recloser.actors.outcomes import Exchange, StepError
from recloser.actors.values import Json

ROOTS = ("body", "headers", "vars", "plant", "case")

_FIRST_CHILD_READS_ROOT = {
    "subexpression", "index_expression", "pipe", "projection", "value_projection", "filter_projection", "flatten",
}  # fmt: skip


class _Functions(functions.Functions):
    @functions.signature({"types": []})
    def _func_to_number(self, arg: Any) -> Any:
        number = super()._func_to_number(arg)  # type: ignore[misc]
        return None if isinstance(number, float) and not math.isfinite(number) else number


_INTERPRETER = visitor.TreeInterpreter(jmespath.Options(custom_functions=_Functions()))


class Expression:
    def __init__(self, text: str, roots: tuple[str, ...] = ROOTS) -> None:
        """Raises a ValueError that says what is wrong with `text`."""
        self.text = text
        try:
            self._tree: Json = jmespath.compile(text).parsed
        except (JMESPathError, RecursionError) as error:
            why = str(error).splitlines()[0].rstrip(":").removesuffix(", for expression")
            raise ValueError(f"not a valid expression: {why}") from None
        _refuse_bare_not(text)
        for node in _nodes(self._tree):
            if node["type"] == "function_expression":
                _check_function(node)
        reads = list(_root_reads(self._tree))
        for name in reads:
            if name not in roots and name != "@":
                raise ValueError(_unknown_root(name, roots))
        self._roots = roots if "@" in reads else tuple(set(reads))

    def __call__(self, source: object) -> Json:
        """`source` has an attribute for each root name, as an `Exchange` does."""
        try:
            return _INTERPRETER.visit(self._tree, {name: getattr(source, name) for name in self._roots})
        except (JMESPathError, TypeError, ValueError, OverflowError) as error:
            raise StepError("bad_expression", f"{self.text}: {str(error)[:300]}") from None

    def holds(self, exchange: Exchange) -> bool:
        """By JMESPath's rule, under which zero is true."""
        value = self(exchange)
        return not (value is None or value is False or value in ("", [], {}))

    def plant_keys(self) -> set[str]:
        return {quoted or bare for quoted, bare in re.findall(r'\bplant\.(?:"([^"]+)"|(\w+))', self.text)}


def _nodes(node: Json) -> Iterator[Json]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _root_reads(node: Json) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] in ("current", "identity"):
        yield "@"
    elif node["type"] not in ("expref", "slice"):
        for child in node["children"][: 1 if node["type"] in _FIRST_CHILD_READS_ROOT else None]:
            yield from _root_reads(child)


def _unknown_root(name: str, roots: tuple[str, ...]) -> str:
    if name.lower() in ("true", "false", "null"):
        return f"`{name}` is read as a field's name; write the value in backticks, as `{name.lower()}`"
    if name == "error":
        return "`error` exists only inside a catch"
    return f"{unknown('root name', name, roots)} (for text, write '{name}' in single quotes)"


def _check_function(node: Json) -> None:
    table: Json = _Functions.FUNCTION_TABLE
    if node["value"] not in table:
        raise ValueError(unknown("function", node["value"], table))
    signature, given = table[node["value"]]["signature"], len(node["children"])
    if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
        raise ValueError(f"`{node['value']}` takes {len(signature)} argument(s), not {given}")


def _refuse_bare_not(text: str) -> None:
    """JMESPath reads `!a.b` as `(!a).b`, which is always null."""
    kinds = [str(token["type"]) for token in Lexer().tokenize(text)]
    for first, second, third in zip(kinds, kinds[1:], kinds[2:], strict=False):
        if first == "not" and second.endswith("identifier") and third in ("dot", "flatten", "filter"):
            raise ValueError("`!a.b` is read as `(!a).b`, which is always null; write `!(a.b)`")
