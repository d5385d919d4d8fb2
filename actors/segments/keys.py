"""Keys that a route computes from a case's data."""

from recloser.actors.expressions import Expression
from recloser.actors.outcomes import StepError
from recloser.actors.values import BadValue, Json, digest


def key_of(expression: Expression, source: object) -> Json:
    """A null is refused: it means a field is missing, and would give unrelated cases one key."""
    key = expression(source)
    if _holds_null(key):
        raise StepError("null_key", f"the key {expression.text} holds a null")
    return key


def hashed_key(expression: Expression, source: object) -> bytes:
    try:
        return digest(key_of(expression, source))
    except (BadValue, TypeError) as error:
        raise StepError("bad_key", f"the key {expression.text} is not a JSON value: {error}") from None


def _holds_null(value: Json) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return value is None or (isinstance(value, list) and any(map(_holds_null, value)))
