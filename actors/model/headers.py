"""Which of a submission's headers its case keeps, and what they say of its trace."""

import re
from collections.abc import Mapping
from functools import lru_cache

_STANDARD = ("traceparent", "tracestate", "idempotency-key")
_PRIVATE = re.compile(r"auth(?!or(?!i[sz]))|token|key|secret|cookie|session|csrf|password|jwt|cert|signature")
_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?")
_TRACESTATE = re.compile(r"[ -~]{1,8192}")


@lru_cache(maxsize=256)
def is_kept(name: str) -> bool:
    """Headers are stored with the case, so any that may hold a credential is left out. `name` is in lower case."""
    return name in _STANDARD or (name.startswith("x-") and not _PRIVATE.search(name))


def trace_id(headers: Mapping[str, str]) -> str | None:
    """None unless `traceparent` is valid by W3C Trace Context, under which later versions may add fields."""
    match = _TRACEPARENT.fullmatch(headers.get("traceparent", ""))
    if match is None or (match[1] == "00" and match[3]):
        return None
    return match[2]


def trace_state(headers: Mapping[str, str]) -> str:
    """The `tracestate` to pass on. It means nothing without its `traceparent`."""
    if "tracestate" not in headers:
        return ""
    state = headers["tracestate"].replace("\t", " ")
    return state if _TRACESTATE.fullmatch(state) and trace_id(headers) else ""
