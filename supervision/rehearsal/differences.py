"""Where two JSON values differ, in words."""

from collections.abc import Iterator
from itertools import islice

from recloser.actors.model.values import Json, encode

SHOWN_DIFFERENCES = 5


def differences(old: Json, new: Json) -> list[str]:
    return list(islice(_all_differences(old, new, ""), SHOWN_DIFFERENCES))


def _all_differences(old: Json, new: Json, where: str) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _all_differences(old.get(key), new.get(key), f"{where}.{key}" if where else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _all_differences(before, after, f"{where}[{index}]")
    else:
        yield f"{where} was {_brief(old)}, and is now {_brief(new)}"


def _brief(value: Json) -> str:
    text = encode(value).decode()
    return text if len(text) <= 60 else f"{text[:59]}…"
