"""The refusals that any command may meet."""

from .errors import Refusal, RefusalKind
from .secrets import SECRET_IN_DATA
from .values import BadValue


def store_down() -> Refusal:
    return Refusal("unavailable", "store_down", "the store cannot be written, so the request was not accepted")


def restarting() -> Refusal:
    """The gateway asks again, for a while, before it passes this on."""
    why = "the plant's actors are restarting; try again, with the same idempotency key"
    return Refusal("unavailable", "restarting", why)


def draining() -> Refusal:
    return Refusal("unavailable", "draining", "the node is shutting down")


def damaged(error: Exception) -> Refusal:
    return Refusal("internal", "damaged_record", f"{error}; run `recloser verify`")


def bad_input(error: BadValue) -> Refusal:
    if error.code == SECRET_IN_DATA:
        return Refusal("invalid", error.code, f"the submission is {error}")
    kind: RefusalKind = "too_large" if error.code.endswith("_bytes") else "malformed"
    return Refusal(kind, error.code, str(error), line=error.line)
