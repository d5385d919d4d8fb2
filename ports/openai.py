"""`type: openai`: the Chat Completions API, which many other servers speak too."""

import re

from attrs import field, frozen

from recloser.actors.values import Json
from recloser.ports.model import Completion, Header, ModelPort, ModelSettings, counted, dig
from recloser.ports.reply_schema import is_of_type, is_typed, subschemas

_STRICT_KEYWORDS = frozenset({
    "type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$ref", "$defs",
    "title", "description", "pattern", "minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength",
})  # fmt: skip
_NO_CREDIT = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
)
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)(ms|h|m|s)")
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}


@frozen(kw_only=True)
class OpenAiSettings(ModelSettings):
    base_url: str = field(default="https://api.openai.com/v1", repr=False)
    provider: str = "openai"


class OpenAiPort(ModelPort):
    Settings = OpenAiSettings

    def url(self) -> str:
        return self.settings.endpoint("/chat/completions")

    def api_headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.settings.api_key}"} if self.settings.api_key else {}

    def request(self, system: str, data: str, schema: Json) -> dict[str, Json]:
        return {
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": data}],
            "max_completion_tokens": self.settings.max_tokens,
            "response_format": _response_format(schema),
        }

    def completion(self, reply: Json) -> Completion:
        message, ending = dig(reply, "choices", 0, "message"), dig(reply, "choices", 0, "finish_reason")
        refusal = dig(message, "refusal")
        return Completion(
            refusal or dig(message, "content"),
            ending,
            cut_off=ending == "length",
            refused=bool(refusal) or ending == "content_filter",
            finished=ending not in ("tool_calls", "function_call", "error"),  # other servers have other words for stop
        )

    def tokens(self, reply: Json) -> dict[str, int]:
        return counted(dig(reply, "usage"), input_tokens=("prompt_tokens",), output_tokens=("completion_tokens",))

    def is_out_of_credit(self, error: Json) -> bool:
        return dig(error, "type") in _NO_CREDIT or dig(error, "code") in _NO_CREDIT

    def limit_resets_in_ms(self, header: Header) -> float | None:
        spent = [limit for limit in ("requests", "tokens") if header(f"x-ratelimit-remaining-{limit}") == "0"]
        return max((_duration_ms(header(f"x-ratelimit-reset-{limit}") or "") for limit in spent), default=None)


def _duration_ms(text: str) -> float:
    """Such as `6m0s` or `20ms`."""
    return sum(float(amount) * _UNIT_MS[unit] for amount, unit in _DURATION_PART.findall(text))


def _response_format(schema: Json) -> Json:
    """The API takes only an object's schema, and answers 400 if it is asked to enforce one outside its subset."""
    if schema.get("type") != "object" or "properties" not in schema:
        return None
    strict = "anyOf" not in schema and all(map(_can_be_strict, subschemas(schema)))
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": strict}}


def _can_be_strict(schema: Json) -> bool:
    if not is_typed(schema) or schema.keys() - _STRICT_KEYWORDS:
        return False
    if "type" not in schema:
        return len(schema) == 1 and ("$ref" in schema or "anyOf" in schema)
    return not is_of_type(schema, "object") or (
        schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == set(schema.get("properties", ()))
    )
