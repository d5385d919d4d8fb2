"""Compiles a route file, whether it comes from the conf or from the store."""

import re
from collections.abc import Collection, Mapping

from recloser.actors.expressions import Expression
from recloser.actors.mistakes import ConfError, unknown
from recloser.actors.routes import Outline, Route, RouteKeys
from recloser.actors.segments.grammar import sequence
from recloser.actors.segments.reader import Findings, Node
from recloser.actors.values import Json, digest

_RESERVED_PATHS = {"routes", "cases", "breakers", "alerts", "pause", "resume"}
_WRAPPERS = ("steps", "route ", "do_try", "try")


def compile_route(
    name: str, documents: Mapping[str, Json], side_effects: Mapping[str, bool], tiers: Collection[str] | None = None
) -> Route:
    """Raises a `ConfError` with every mistake found."""
    found = Findings(documents, side_effects, routes={name})
    file = Node(documents[name], (f"routes/{name}.yaml",), found, callers=(name,))
    keys, parts = file.typed(RouteKeys), file.mapping()
    intake = parts["intake"].mapping() if "intake" in parts else {}
    given = {key: node for key, node in (parts | intake).items() if node.value is not None}
    extras: dict[str, Json] = {"tier": keys.tier, "priority": 0}
    for key in ("key", "serial_key", "decision", "summary", "validator", "schedule", "priority", "tier", "path"):
        with found.noting():
            extras[key] = _extra(key, given[key], tiers) if key in given else extras.get(key)
    with found.noting():
        steps, outline = sequence(parts["steps"], name)
    if found.mistakes:
        raise ConfError(*found.mistakes)
    source = {"name": name, "documents": {used: documents[used] for used in found.routes}, "ports": dict(side_effects)}
    takes_stream = _opens_with_stream(outline.children) if keys.intake.stream is None else keys.intake.stream
    version = digest(source).hex()
    return Route(
        name,
        version,
        source,
        steps,
        outline,
        found.ports,
        frozenset(found.plant_keys),
        takes_stream=takes_stream,
        **extras,
    )


def recompile(source: Json) -> Route:
    return compile_route(source["name"], source["documents"], source["ports"])


def _extra(key: str, node: Node, tiers: Collection[str] | None) -> str | int | Expression:
    if key in ("validator", "schedule"):
        function: Json = node.function()
        return function  # type: ignore[no-any-return]
    if key == "priority":
        return node.number(least=-1000)
    if key == "path":
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", path := node.text().strip("/")) or path in _RESERVED_PATHS:
            raise node.refuse(f"must be one lower-case word, and none of: {', '.join(sorted(_RESERVED_PATHS))}")
        return path
    if key == "tier" and re.fullmatch(r"[\w-]+", tier := node.text()):
        if tiers is not None and tier not in tiers:
            raise node.refuse(unknown("tier", tier, tiers))
        return tier
    return node.expression()


def _opens_with_stream(steps: list[Outline]) -> bool:
    if steps and steps[0].text.startswith(_WRAPPERS):
        return _opens_with_stream(steps[0].children)
    return bool(steps) and steps[0].text.startswith("streaming_split")
