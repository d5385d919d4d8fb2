"""What a port's code returns or raises, as the result that is journaled: within the limits, with no secret in it."""

import logging

from attrs import evolve

from recloser.actors.calls import Call, Result, crashed, non_retryable
from recloser.actors.plant import PlantConf
from recloser.actors.values import BadValue, encode, over_limit, settle

log = logging.getLogger("recloser")

MESSAGE_LENGTH = 500
ERROR_BODY_BYTES = 4096


class Parsed(Result):
    """An `ok` whose body has just come from `parse`. No other code holds it, so it needs no copy."""

    __slots__ = ()


def failure(error: BaseException, call: Call, port: str, conf: PlantConf) -> Result:
    """What an exception from a port's code counts as."""
    if isinstance(error, BadValue) and not call.side_effect:
        return sealed(non_retryable("bad_reply", f"the reply is {error}"), call, conf)
    about = {"plant_id": call.plant_id, "port": port, "case_id": call.case_id, "correlation_id": call.correlation_id}
    log.error("a port raised", exc_info=error, extra=about)
    return sealed(crashed(f"{type(error).__name__}: {error}"), call, conf)


def sealed(result: object, call: Call, conf: PlantConf) -> Result:
    if not isinstance(result, Result):
        return crashed(f"handle returned {type(result).__name__}; return ok(...), retryable(...) or non_retryable(...)")
    usage = result.usage and {str(unit): int(amount) for unit, amount in result.usage.items() if 0 <= amount < 2**53}
    is_private = type(result) is Parsed
    try:
        body, data = (result.body, encode(result.body)) if is_private else settle(result.body, conf.limits.nesting)
        if len(data) > conf.limits.reply_bytes:
            raise over_limit("reply_bytes", conf.limits.reply_bytes)
    except BadValue as error:
        if result.kind == "ok" and not call.side_effect:  # a side effect that worked must never look as if it had not
            return non_retryable("bad_reply", f"the reply is {error}", usage=usage)
        body, data = None, b""
    if result.kind != "ok":
        return _bounded_error(evolve(result, body=body, usage=usage), conf)
    if conf.scrubber.finds(data):
        return Result("ok", conf.scrubber.value(body), usage=usage)
    return result if is_private else Result("ok", body, usage=usage)


def _bounded_error(result: Result, conf: PlantConf) -> Result:
    body = conf.scrubber.value(result.body, is_message=True)
    if len(data := encode(body)) > ERROR_BODY_BYTES:
        body = body[:ERROR_BODY_BYTES] if isinstance(body, str) else data[:ERROR_BODY_BYTES].decode(errors="ignore")
    code, message = (
        conf.scrubber.text(str(text)).encode(errors="replace").decode() for text in (result.code, result.message)
    )
    wait_ms = result.retry_after_ms
    return evolve(
        result,
        body=body,
        code=code[:100],
        message=message[:MESSAGE_LENGTH],
        status=int(result.status) % 1000 if result.status else None,
        retry_after_ms=min(wait_ms, 2**50) if wait_ms and wait_ms > 0 else None,
    )
