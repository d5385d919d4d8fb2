"""JMESPath over an exchange."""

import math
import re
from typing import Any

import jmespath
from jmespath import functions, visitor
from jmespath.exceptions import JMESPathError

from recloser.actors.expression_traps import nodes, refuse_traps, root_reads
from recloser.actors.mistakes import unknown
from recloser.actors.outcomes import Exchange, StepError
from recloser.actors.values import Json

ROOTS = ("body", "headers", "vars", "plant", "case")

_BARE_NUMBER = re.compile(r"(?:[=<>(,:|&]|^)\s*(-?\d+(?:\.\d+)?)\s*(?:[,)}|&]|\]|$)")


class _Functions(functions.Functions):
    @functions.signature({"types": []})
    def _func_to_number(self, arg: Any) -> Any:
        number = super()._func_to_number(arg)  # type: ignore[misc]
        return None if isinstance(number, float) and not math.isfinite(number) else number

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        value = super().call_function(function_name, resolved_args)
        if not (math.isfinite(value) if type(value) is float else type(value) is not int or -(2**63) <= value < 2**64):
            raise ValueError(f"{function_name}() gave a number that is too large to keep")
        return value


class _Interpreter(visitor.TreeInterpreter):
    def visit(self, node: Json, value: Json) -> Json:
        """The library's own dispatch costs more than the visits themselves."""
        return _VISITS[node["type"]](self, node, value)


_VISITS = {name[6:]: method for name, method in vars(visitor.TreeInterpreter).items() if name.startswith("visit_")}
_INTERPRETER = _Interpreter(jmespath.Options(custom_functions=_Functions()))


class Expression:
    def __init__(self, text: str, roots: tuple[str, ...] = ROOTS) -> None:
        """Raises a ValueError that says what is wrong with `text`."""
        self.text = text
        try:
            self._tree: Json = jmespath.compile(text).parsed
        except (JMESPathError, RecursionError) as error:
            raise ValueError(_unparsed(text, error)) from None
        refuse_traps(text, self._tree, roots)
        for node in nodes(self._tree):
            if node["type"] == "function_expression":
                _check_function(node)
        reads = {name for name, _ in root_reads(self._tree)}
        self._roots = roots if "@" in reads else tuple(reads)

    def __call__(self, source: object) -> Json:
        """`source` has an attribute for each root name, as an `Exchange` does."""
        roots = {}
        try:
            for name in self._roots:
                roots[name] = getattr(source, name)
            return _INTERPRETER.visit(self._tree, roots)
        except (JMESPathError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise StepError("bad_expression", f"{self.text}: {str(error)[:300]}") from None

    def holds(self, exchange: Exchange) -> bool:
        """By JMESPath's rule, under which zero is true."""
        value = self(exchange)
        return not (value is None or value is False or value in ("", [], {}))

    def plant_keys(self) -> set[str]:
        return {quoted or bare for quoted, bare in re.findall(r'\bplant\.(?:"([^"]+)"|(\w+))', self.text)}


def _unparsed(text: str, error: Exception) -> str:
    if number := _BARE_NUMBER.search(text):
        remedy = f"write a number in backticks, as `{number[1]}`"
    elif name := re.search(r"\.(\w+(?:-\w+)+)", text):
        remedy = f'write a name that holds a hyphen in double quotes, as ."{name[1]}"'
    else:
        remedy = "text goes in single quotes, as \"'some text'\", and `==` compares"
    why = str(error).splitlines()[0].rstrip(":").removesuffix(", for expression").rstrip(".")
    return f"not a valid expression ({why}); {remedy}"


def _check_function(node: Json) -> None:
    table: Json = _Functions.FUNCTION_TABLE
    if node["value"] not in table:
        raise ValueError(unknown("function", node["value"], table))
    signature, given = table[node["value"]]["signature"], len(node["children"])
    if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
        raise ValueError(f"`{node['value']}` takes {len(signature)} argument(s), not {given}")
