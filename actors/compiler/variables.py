"""Follows which vars may be set at each step of a route, so that reading any other is refused at load."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..model.values import Json
from ..settings.conf_errors import unknown

_ANY = "*"


class Variables:
    """Steps are compiled in the order in which they run, and each tells this what it sets."""

    def __init__(self, route: str, documents: Mapping[str, Json]) -> None:
        self._route = route
        self._documents = documents
        self.is_pinned = False
        self._visible: set[str] = set()
        self._anywhere: set[str] = set()
        self.assigned: list[str] = []
        """In the order in which steps set them."""

    def add(self, *names: str) -> None:
        self._visible.update(names)
        self._anywhere.update(names)
        self.assigned += names

    def add_any(self) -> None:
        """Python code may set whatever it likes."""
        self.add(_ANY)

    def add_all_of(self, steps: Json) -> None:
        """For a loop, whose steps see what a later one set in the round before."""
        for step in _steps_in(steps):
            self.add(*_set_by(step))
            if "process" in step or "route" in step:
                self.add_any()

    def is_sub_route(self) -> bool:
        """Whether some route runs this one's steps, or may have when it was loaded."""
        return self.is_pinned or any(step.get("route") == self._route for step in _steps_in(self._documents))

    @contextmanager
    def branch(self, kept: set[str] | None = None) -> Iterator[None]:
        """What is set inside is not seen after it. It is added to `kept`."""
        before = set(self._visible)
        try:
            yield
        finally:
            if kept is not None:
                kept.update(self._visible)
            self._visible = before

    def end(self) -> None:
        """A route may stop inside any branch, so what reads its last exchange may see any var."""
        self._visible = self._anywhere

    def check(self, name: str, *, in_sub_route: bool) -> None:
        """Raises a ValueError if the var cannot have been set."""
        if name in self._visible or _ANY in self._visible:
            return
        steps = list(_steps_in(self._documents))
        is_shared = in_sub_route or any(step.get("route") == self._route for step in steps)
        if is_shared and any("process" in step or name in _set_by(step) for step in steps):
            return  # only some of its callers may set it
        if name in self._anywhere:
            raise ValueError(f"the var `{name}` is not seen here: it is set in a branch whose vars do not come back")
        raise ValueError(f"{unknown('var', name, self._visible)} (no step before this one sets it)")


def any_of(read: Sequence[str], assigned: Sequence[str]) -> bool:
    """Whether a var that is read may be one that was assigned. An empty name stands for a read of all vars."""
    if not read or not assigned:
        return False
    return not all(read) or _ANY in assigned or not set(read).isdisjoint(assigned)


def _steps_in(value: Json) -> Iterator[dict[str, Json]]:
    """Whatever may be a step: each mapping in a list."""
    if isinstance(value, list):
        yield from (item for item in value if isinstance(item, dict))
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _steps_in(item)


def _set_by(step: dict[str, Json]) -> list[str]:
    """The vars that it names itself."""
    holders = [step, *(inner for inner in step.values() if isinstance(inner, dict))]
    names = [holder.get(key) for holder in holders for key in ("into", "usage_into")]
    if isinstance(step.get("set_var"), dict):
        names += step["set_var"]
    return [name for name in names if isinstance(name, str)]
