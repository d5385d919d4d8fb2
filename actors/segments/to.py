"""`to`: one port call."""

from collections.abc import Mapping
from urllib.parse import quote

from attrs import frozen

from ..engine.context import MAX_KEY_LENGTH, StepContext
from ..expressions.expression import Expression
from ..expressions.keys import by_value, key_of
from ..model.entries import StepRequest
from ..model.outcomes import Completed, Exchange, Outcome, StepError
from ..model.values import BadValue, Json, encode, over_limit
from .step import Step


@frozen
class To(Step):
    port: str
    side_effect: bool
    body: Expression | None = None
    key: Expression | None = None
    key_is_exact: bool = False
    params: Mapping[str, Expression] = {}
    needs_reply: bool = True
    """Later steps may read it."""
    needs_digest: bool = False
    usage_into: str | None = None

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        request = self._request(exchange, context)
        is_exact = self.key_is_exact
        if self.side_effect:
            outcome = await context.effect(path, exchange, request, exact_key=is_exact, needs_reply=self.needs_reply)
        else:
            request.needs_digest = self.needs_digest
            outcome = await context.call(path, exchange, request, exact_key=is_exact)
        if self.usage_into and isinstance(outcome, Completed):
            return Completed(outcome.exchange.with_vars(**{self.usage_into: dict(outcome.usage or {})}))
        return outcome

    def _request(self, exchange: Exchange, context: StepContext) -> StepRequest:
        def payload() -> bytes:
            value = self.body(exchange) if self.body else exchange.body
            known = exchange.origin.input
            return known.encode_within(value) if known else encode(value)

        key = _as_header(by_value(key_of(self.key, exchange), self.key)) if self.key else ""
        try:
            params = encode({name: value(exchange) for name, value in self.params.items()}) if self.params else b"{}"
            request = StepRequest(self.port, key, payload, params)
            if request.size > context.limits.body_bytes:
                raise over_limit("body_bytes", context.limits.body_bytes)
        except BadValue as error:
            raise StepError(error.code, f"the body for port {self.port} is {error}") from None
        return request


def _as_header(key: Json) -> str:
    """Distinct keys stay distinct, and each is safe in a header."""
    text = quote(key if isinstance(key, str) else encode(key).decode(), safe="!#$&'()*+,/:;=?@")
    if not 0 < len(text) <= MAX_KEY_LENGTH:
        raise StepError("bad_key", f"a key has 1 to {MAX_KEY_LENGTH} characters once escaped; this one has {len(text)}")
    return text
