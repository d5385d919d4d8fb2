"""Compiles a route, YAML or Python, whether it comes from the conf or from the store."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import cast

from attrs import evolve

from ..model.values import Json, digest
from ..route import Route, RouteKeys
from ..segments.step import Step
from ..settings.conf_errors import Mistake
from .grammar import build_step
from .nesting import sequence
from .python_routes import PythonRoute, is_python
from .reader import CompileState, Node
from .route_keys import AT_END, AT_INTAKE, compiled_keys
from .stream_inputs import streams_its_input
from .variables import Variables

LANGUAGE = 2
"""Stored with a route's source, since a resume must take the turns that the first run took. In 1 nothing is checked."""


def compile_route(
    name: str,
    documents: Mapping[str, Json],
    side_effects: Mapping[str, bool],
    tiers: Collection[str] | None = None,
    *,
    pinned: Json = None,
) -> Route:
    """Raises a `ConfError` with every mistake found. `pinned` is the stored source that the documents come from."""
    language = pinned.get("language", 1) if pinned else LANGUAGE
    variables = Variables(name, documents)
    found = CompileState(documents, side_effects, variables, build_step, lenient=language == 1, routes={name})
    if pinned:
        variables.is_pinned = True
        variables.add_any()  # it was checked among all the routes of its conf, which are not at hand

    @cache
    def steps_of(other: str) -> Step:
        return cast(Step, compile_route(other, documents, side_effects, pinned={"language": language}).steps)

    found.steps_of = steps_of
    python = PythonRoute(name, found) if is_python(documents[name]) else None
    file = python.node() if python else Node(documents[name], (f"routes/{name}.yaml",), found, callers=(name,))
    keys = RouteKeys([])
    parts = file.mapping()
    mistakes = found.mistakes
    with mistakes.noting():
        keys = file.typed(RouteKeys)
    extras = compiled_keys(AT_INTAKE, keys, parts, tiers, mistakes)
    with mistakes.noting():
        if python:
            steps, outline = python.steps()
        else:
            steps, outline = sequence(parts.get("steps") or file.child("steps", []), name)
    variables.end()
    extras |= compiled_keys(AT_END, keys, parts, tiers, mistakes)
    if keys.internal and keys.intake.path is not None:
        mistakes.append(Mistake((*file.where, "intake", "path"), "a route with `internal: true` has no path"))
    if python:
        mistakes[:] = [evolve(each, line=each.line or python.line) for each in mistakes]
    mistakes.raise_any()
    if (schedule := extras["schedule"]) and schedule.cron:
        outline = evolve(outline, text=f"{outline.text} (cron {schedule.cron.cron}, {schedule.cron.time_zone})")
    source: Json = {
        "name": name,
        "documents": {used: documents[used] for used in found.routes},
        "ports": dict(side_effects),
    }
    if language > 1:
        source["language"] = language
    takes_stream = bool(streams_its_input(steps)) if keys.intake.stream is None else keys.intake.stream
    return Route(
        name,
        digest(source).hex(),
        source,
        steps,
        outline,
        found.ports,
        frozenset(found.children),
        frozenset(found.plant_keys),
        tuple(found.bodies),
        internal=keys.internal,
        takes_stream=takes_stream,
        unwinds=found.unwinds,
        reads_time=found.time_reads > 0,
        waits_out_outages=keys.on_outage == "wait",
        **extras,
    )


def recompile(source: Json) -> Route:
    return compile_route(source["name"], source["documents"], source["ports"], pinned=source)
