"""JMESPath over an exchange."""

import re
from collections.abc import Callable
from typing import Any

import jmespath
from jmespath import visitor
from jmespath.exceptions import JMESPathError

from ..model.outcomes import StepError
from ..model.values import Json
from ..settings.conf_errors import unknown
from . import checks
from .functions import Functions, LenientFunctions
from .likely_mistakes import literal_value, literals, nodes, refuse_likely_mistakes, root_reads
from .paths import reader_of

ROOTS = ("body", "headers", "vars", "plant", "case")

_BARE_NUMBER = re.compile(r"(?:[=<>(,:|&]|^)\s*(-?\d+(?:\.\d+)?)\s*(?:[,)}|&]|\]|$)")


class _Interpreter(visitor.TreeInterpreter):
    def visit(self, node: Json, value: Json) -> Json:
        """The library's own dispatch costs more than the visits themselves."""
        return _VISITS[node["type"]](self, node, value)


_VISITS = {name[6:]: method for name, method in vars(visitor.TreeInterpreter).items() if name.startswith("visit_")}
_VISITS.update(checks.VISITS)
_INTERPRETER = _Interpreter(jmespath.Options(custom_functions=Functions()))
_LENIENT_INTERPRETER = _Interpreter(jmespath.Options(custom_functions=LenientFunctions()))


class Expression:
    def __init__(self, text: str, roots: tuple[str, ...] = ROOTS, *, lenient: bool = False) -> None:
        """Raises a ValueError that says what is wrong with `text`. A `lenient` one is plain JMESPath, unchecked."""
        self.text = text
        self.lenient = lenient
        try:
            self._tree: Json = jmespath.compile(text).parsed
        except (JMESPathError, RecursionError) as error:
            raise ValueError(_unparsed(text, error)) from None
        self.reads = frozenset(root_reads(self._tree))
        """Each root name that it reads, with the field that it reads from it, or "" for the whole."""
        names = {name for name, _ in self.reads}
        self._roots = roots if "@" in names else tuple(names)
        self._interpreter = _LENIENT_INTERPRETER if lenient else _INTERPRETER
        if not lenient:
            self._tree = _checked(text, self._tree, roots)
        self._condition: Json = self._tree if lenient else checks.condition(self._tree)
        self._reader = reader_of(self._tree, roots)

    def __call__(self, source: object) -> Json:
        """`source` has an attribute for each root name, as an `Exchange` does."""
        return self._reader(source) if self._reader else self._value(self._tree, source)

    def _value(self, tree: Json, source: object) -> Json:
        roots = {}
        try:
            for name in self._roots:
                roots[name] = getattr(source, name)
            return self._interpreter.visit(tree, roots)
        except (JMESPathError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
            raise StepError("bad_expression", f"{self.text}: {str(error)[:300]}") from None

    def holds(self, source: object) -> bool:
        """By JMESPath's rule, under which zero is true."""
        value = self._value(self._condition, source)
        return not (value is None or value is False or value in ("", [], {}))

    def reads_of_case(self, field: str) -> bool:
        return ("case", field) in self.reads

    def plant_keys(self) -> set[str]:
        return {quoted or bare for quoted, bare in re.findall(r'\bplant\.(?:"([^"]+)"|(\w+))', self.text)}


def _checked(text: str, tree: Json, roots: tuple[str, ...]) -> Json:
    refuse_likely_mistakes(text, tree, roots)
    for node in nodes(tree):
        if node["type"] == "function_expression":
            _check_function(node)
    # The library would round a long number in backticks. So it is given each literal's index, and we read the value.
    found = list(literals(text))
    for index, literal in reversed(list(enumerate(found))):
        text = f"{text[: literal.start()]}`{index}`{text[literal.end() :]}"
    tree = checks.checked(jmespath.compile(text).parsed, roots)
    for node in nodes(tree):
        if node["type"] == "literal" and isinstance(node["value"], int):
            node["value"] = literal_value(found[node["value"]])
    return tree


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
    table: Json = Functions.FUNCTION_TABLE
    if node["value"] not in table:
        raise ValueError(unknown("function", node["value"], table))
    signature = table[node["value"]]["signature"]
    given = len(node["children"])
    if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
        raise ValueError(f"`{node['value']}` takes {len(signature)} argument(s), not {given}")


class SuccessTest(Expression):
    """A condition over a service's reply. To many services zero means "no", so it is never taken as true."""

    def __init__(self, text: str, roots: tuple[str, ...]) -> None:
        super().__init__(text, roots)
        self._condition = checks.doubting_zero(self._condition)


class Computed(Expression):
    """Python in the place of an expression."""

    lenient = False
    reads = frozenset()

    def __init__(self, text: str, function: Callable[[Any], Json]) -> None:
        self.text = text
        self._function = function

    def __call__(self, source: object) -> Json:
        return self._function(source)

    def holds(self, exchange: object) -> bool:
        return bool(self._function(exchange))


def constant(value: Json, text: str = "given") -> Expression:
    return Computed(text, lambda _: value)
