"""Lists of steps, for the builders of the steps that hold them, and what may not stand within which."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from attrs import evolve

from ..route import Outline
from ..segments.step import Step, Steps
from ..settings.conf_errors import ConfError
from .reader import Built, Node

MAX_DEPTH = 24
"""Keeps a step's path within the length of a store key."""
MAX_STEPS = 10_000


def sequence(node: Node, title: str = "steps") -> Built:
    items = _items(node)
    for item in items[:-1]:
        item.is_last = False
    steps, outlines = _each(items, nullcontext)
    return Steps(steps), Outline(title, outlines)


def branch(node: Node, title: str, kept: set[str] | None = None) -> Built:
    """A sequence whose vars the steps after it do not see. They are added to `kept`."""
    with node.found.variables.branch(kept):
        return sequence(node, title)


def branches(node: Node, kept: set[str] | None = None) -> tuple[list[Step], list[Outline]]:
    return _each(_items(node), lambda: node.found.variables.branch(kept))


def outside_on_miss(node: Node) -> Node:
    if node.in_miss:
        raise not_in_miss(node, f"`{node.where[-1]}`")
    return node


def not_in_miss(node: Node, what: str) -> ConfError:
    way = f" (reached by {' -> '.join(node.callers)})" if len(node.callers) > 1 else ""
    why = "cases that miss together share one run of it; move the step after the `cache`"
    return node.refuse(f"{what} cannot be used in `on_miss`{way}: {why}")


def _items(node: Node) -> list[Node]:
    if node.depth >= MAX_DEPTH:
        raise node.refuse(f"steps are nested deeper than the limit of {MAX_DEPTH}")
    items = evolve(node, depth=node.depth + 1).items()
    node.found.steps += len(items)
    if node.found.steps > MAX_STEPS:
        raise node.refuse(f"the route, with its sub-routes, has more than the limit of {MAX_STEPS:,} steps")
    return items


def _each(items: list[Node], scope: Callable[[], AbstractContextManager[None]]) -> tuple[list[Step], list[Outline]]:
    built = []
    for item in items:
        with item.found.mistakes.noting(), scope():
            try:
                built.append(item.found.build_step(item))
            except ConfError:
                item.found.variables.add_any()  # or else each reader of its var would be a further mistake
                raise
    return [step for step, _ in built], [outline for _, outline in built]
