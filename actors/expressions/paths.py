"""Most expressions only name values, as `[body, vars.order.id]` does. Those are read with no walk of their tree."""

from collections.abc import Callable
from operator import attrgetter

from ..model.values import Json

Reader = Callable[[object], Json]


def reader_of(node: Json, roots: tuple[str, ...]) -> Reader | None:
    """None unless the tree is a path of fields from a root name, or a list of such."""
    kind = node["type"]
    if kind == "field" and node["value"] in roots:
        return attrgetter(node["value"])
    if kind == "subexpression":
        first, *fields = node["children"]
        start = reader_of(first, roots)
        if start and all(field["type"] == "field" for field in fields):
            return _path(start, [field["value"] for field in fields])
    if kind == "multi_select_list":
        items = list(filter(None, (reader_of(child, roots) for child in node["children"])))
        if len(items) == len(node["children"]):
            return lambda source: [item(source) for item in items]
    return None


def _path(start: Reader, names: list[str]) -> Reader:
    def read(source: object) -> Json:
        value = start(source)
        try:
            for name in names:
                value = value.get(name)
        except AttributeError:  # as in JMESPath, what has no fields gives null
            return None
        return value

    return read
