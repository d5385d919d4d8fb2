"""From a function in a route file to its step, its drawing and its keys.

Code cannot be checked as a route file can. What is written out in it can: the names of ports and routes, and its calls.
"""

import ast
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from ..expressions.expression import Computed
from ..host.watchdog import BlockedTheWorker, interruptible
from ..model.outcomes import Exchange, StepError
from ..model.values import Json, copy, settle
from ..python import arguments, route_files
from ..python.context import Context
from ..python.declaration import MARK
from ..python.function_step import FunctionStep
from ..python.recipes import Links
from ..route import Outline, Validator
from ..segments.process import OWN_NESTING
from ..settings import plugins
from ..settings.conf_errors import ConfError, Mistake, unknown
from .reader import Built, CompileState, Node

SOURCE_KEY = "python"
"""A Python route's document holds the name and the text of its file under this key, and nothing else."""

_INTAKE_KEYS = ("path", "key", "validator", "stream")
_NAMED = {"call": "port", "route": "route", "enqueue": "route"}


def documents_of(file: str, source: str) -> dict[str, Json]:
    """One for each route in the file."""
    return {name: {SOURCE_KEY: [file, source]} for name in route_files.load(file, source).routes}


def is_python(document: Json) -> bool:
    return isinstance(document, dict) and isinstance(document.get(SOURCE_KEY), list)


class PythonRoute:
    def __init__(self, name: str, found: CompileState) -> None:
        self._name = name
        self._found = found
        self._file_name, self._source = found.documents[name][SOURCE_KEY]
        self._file = route_files.load(self._file_name, self._source)
        self._function = self._file.routes[name]
        self.line = self._function.__code__.co_firstlineno
        try:
            self._shape = arguments.shape_of(self._function)
        except ValueError as error:
            raise self.refuse(str(error)) from None

    def refuse(self, message: str, line: int = 0) -> ConfError:
        return ConfError(Mistake((self._file_name,), message, line or self.line))

    def node(self) -> Node:
        """The decorator's keys as a route file would hold them, with each function made an expression."""
        options = dict(getattr(self._function, MARK))
        intake = dict(options.pop("intake", {})) | {key: options.pop(key) for key in _INTAKE_KEYS if key in options}
        intake.setdefault("stream", any(method == "streaming_split" for method, _ in self._calls()))
        if self._shape is not None:
            intake["validator"] = partial(_validated, self._shape, intake.get("validator"))
        for keys, names, shape in [
            (intake, ["key"], self._shape),
            (options, ["serial_key", "tier", "priority"], self._shape),
            (options, ["decision", "summary", "alert"], None),
        ]:
            for name in names:
                if callable(keys.get(name)):
                    keys[name] = Computed(f"`{name}`", partial(_of_body, name, keys[name], shape))
        options |= {"intake": intake, "steps": []}
        return Node(options, (self._file_name, self._name), self._found, callers=(self._name,))

    def steps(self) -> Built:
        found = self._found
        routes = sorted(_words(self._file.tree) & found.documents.keys())
        _pin(routes, found)
        found.unwinds = True
        found.processes += 1
        found.variables.add_any()
        if ".plant" in self._source:
            found.plant_keys |= _words(self._file.tree)
        for port in sorted({word for tree in self._code() for word in _words(tree)} & found.side_effects.keys()):
            found.ports[port] = found.side_effects[port]
        outlines = [self._checked(method, call) for method, call in self._calls()]
        links = Links(found.side_effects, routes, found.steps_of)
        may_use_tasks = any(word in self._source for word in ("asyncio", "anyio"))
        step = FunctionStep(links, self._function, self._shape, self._file.name, may_use_tasks)
        return step, Outline(f"{self._name} ({self._file_name}:{self.line}, as written)", outlines, numbering="none")

    def _code(self) -> list[ast.AST]:
        """The function, and whatever it names at the top of its file."""
        top: dict[str, ast.AST] = {}
        for statement in self._file.tree.body:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                top[statement.name] = statement
            elif isinstance(statement, ast.Assign | ast.AnnAssign):
                names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
                top |= {name.id: statement for name in names if isinstance(name.ctx, ast.Store)}
        reached = [top.pop(self._name)] if self._name in top else []
        for tree in reached:
            reached += [top.pop(node.id) for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in top]
        return reached

    def _calls(self) -> Iterator[tuple[str, ast.Call]]:
        context_name = next(iter(inspect.signature(self._function).parameters))
        for tree in self._code():
            calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
            for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
                match call.func:
                    case ast.Attribute(ast.Name(name), method) if name == context_name:
                        yield method, call

    def _checked(self, method: str, call: ast.Call) -> Outline:
        found = self._found
        first = call.args[0].value if call.args and isinstance(call.args[0], ast.Constant) else None
        known = {"port": found.side_effects, "route": found.documents}.get(_NAMED.get(method, ""))
        with found.mistakes.noting():
            if not hasattr(Context, method):
                methods = (name for name in vars(Context) if name[0] != "_")
                raise self.refuse(unknown("method of the context:", method, methods), call.lineno)
            if known is not None and isinstance(first, str) and first not in known:
                raise self.refuse(unknown(_NAMED[method], first, known), call.lineno)
        if method in ("enqueue", "route") and first in found.documents:
            found.children.add(str(first))
        is_effect = method == "call" and found.side_effects.get(str(first))
        return Outline(f"{method} {first!s}".removesuffix(" None") + " (side effect)" * bool(is_effect))


def _words(tree: ast.AST) -> set[str]:
    """Its pieces of text, and its coroutines' names."""
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return texts | {node.name for node in ast.walk(tree) if isinstance(node, ast.AsyncFunctionDef) and node is not tree}


def _pin(names: Iterable[str], found: CompileState) -> None:
    """Keeps these routes with the case, and each that they may name."""
    for name in set(names) - found.routes:
        found.routes.add(name)
        document = found.documents[name]
        words = _words(route_files.load(*document[SOURCE_KEY]).tree) if is_python(document) else set(_texts(document))
        _pin(words & found.documents.keys(), found)


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _validated(shape: Any, validator: Validator | str | None, body: Json, headers: Mapping[str, str]) -> Json:
    if validator:
        checked = (plugins.find(validator) if isinstance(validator, str) else validator)(body, headers)
        body = body if checked is None else copy(checked)
    arguments.argument(copy(body), shape)
    return body


@interruptible
def _of_body(name: str, function: Callable[[Any], Any], shape: Any, exchange: Exchange) -> Json:
    try:
        return settle(function(arguments.argument(copy(exchange.body), shape)), OWN_NESTING)[0]
    except (Exception, BlockedTheWorker) as error:
        raise StepError(
            "bad_expression", f"the route's `{name}` raised {type(error).__name__}: {error}"[:300]
        ) from None
