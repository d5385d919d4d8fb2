"""The parts of a request that are made from a call: its URL, headers and body."""

import re
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote, urlencode

from recloser.actors.expressions.expression import Expression
from recloser.actors.model.calls import Call
from recloser.actors.model.outcomes import StepError
from recloser.actors.model.values import Json, encode

IN_URL = re.compile(r"\{([^{}]*)\}")
IN_HEADER = re.compile(r"\{(\s*(?:body|params|[A-Za-z_]\w*[.(\[][^{}]*)\s*)\}")
"""Other braces are the header's own: it may hold JSON or a GUID."""
CALL_HEADERS = (
    "idempotency-key", "x-plant-id", "x-case-id", "x-correlation-id", "x-attempt", "x-deadline-ms", "traceparent",
)  # fmt: skip

FORM = "application/x-www-form-urlencoded"
ENCODINGS = {"json": "application/json", "form": FORM, "text": "text/plain; charset=utf-8"}

_ROOTS = ("body", "params")
_HOST_FROM_DATA = re.compile(r"(https?://[^/?#{]*)?\{", re.IGNORECASE)


class Template:
    """Text in which `{expression}` stands for a value from the call."""

    def __init__(self, text: str, placeholder: re.Pattern[str] = IN_URL) -> None:
        pieces = placeholder.split(text)
        self._literals = pieces[::2]
        self.expressions = [Expression(piece, _ROOTS) for piece in pieces[1::2]]

    def url(self, call: Call) -> str:
        return self._fill(call, _in_url, "bad_url_value", "the URL")

    def query_value(self, call: Call) -> str:
        return self._fill(call, lambda piece, _: piece, "bad_url_value", "the URL")

    def header(self, call: Call) -> str:
        return self._fill(call, _in_header, "bad_header_value", "a header")

    def _fill(self, call: Call, escape: Callable[[str, str], str | None], code: str, place: str) -> str:
        """`escape` takes a value and the text before it, and gives None if the value cannot stand there."""
        text = self._literals[0]
        for expression, literal in zip(self.expressions, self._literals[1:], strict=True):
            value = expression(call)
            piece = _as_text(value)
            escaped = None if value is None or isinstance(value, dict | list) else escape(piece, text)
            if escaped is None:
                raise StepError(code, f"{expression.text} gave {piece[:50]!r}, which cannot be used in {place}")
            text += escaped + literal
        return text


class Headers:
    def __init__(self, headers: Mapping[str, str]) -> None:
        self._fixed = dict(headers)
        self._templates = {name: Template(text, IN_HEADER) for name, text in headers.items() if IN_HEADER.search(text)}

    def of(self, call: Call) -> dict[str, str]:
        headers = self._fixed | {
            "idempotency-key": call.idempotency_key,
            "x-plant-id": call.plant_id,
            "x-case-id": call.case_id,
            "x-correlation-id": call.correlation_id,
            "x-attempt": str(call.attempt),
            "x-deadline-ms": str(call.deadline_ms),
            "traceparent": call.traceparent,
        }
        if call.tracestate:
            headers["tracestate"] = call.tracestate
        for name, template in self._templates.items():
            headers[name] = template.header(call)
        return headers


def takes_host_from_data(url: str) -> bool:
    return bool(_HOST_FROM_DATA.match(url))


def is_header_value(text: str) -> bool:
    return text.isascii() and text.isprintable()


def body_writer(content_type: str) -> Callable[[Call], bytes]:
    """Raises a ValueError for a type that cannot be written."""
    media_type, _, parameters = content_type.lower().partition(";")
    media_type = media_type.strip()
    if media_type.startswith("multipart/"):
        raise ValueError("a multipart body cannot be sent; write a port of your own")
    if "charset" in parameters and not re.search(r"utf-?8", parameters):
        raise ValueError("a body is sent as UTF-8; leave the charset out")
    if media_type == FORM:
        return _as_form
    if media_type.endswith("ndjson"):
        return _as_lines
    if "json" in media_type:
        return _as_json
    return _as_text_or_json if media_type == "text/plain" else _as_it_is


def _as_json(call: Call) -> bytes:
    return call.payload


def _as_lines(call: Call) -> bytes:
    if isinstance(call.body, str):
        return call.body.encode()
    items = call.body if isinstance(call.body, list) else [call.body]
    return b"".join(encode(item) + b"\n" for item in items)


def _as_text_or_json(call: Call) -> bytes:
    return _as_text(call.body).encode()


def _as_it_is(call: Call) -> bytes:
    if not isinstance(call.body, str):
        raise StepError("bad_request", "the port's `Content-Type` is not JSON, so the body must be text")
    return call.body.encode()


def _as_form(call: Call) -> bytes:
    if not isinstance(call.body, dict):
        raise StepError("bad_request", "the port's `Content-Type` is a form, so the body must be a mapping")
    return urlencode([field for name, value in call.body.items() for field in _fields(name, value)]).encode()


def _fields(name: str, value: Json) -> Iterator[tuple[str, str]]:
    """Nested values get brackets, as Stripe, Rails and PHP read them. A form has no null, only an empty value."""
    if value is None or value in ([], {}):
        yield name, ""
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(f"{name}[{key}]", item)
    else:
        yield name, _as_text(value)


def _as_text(value: Json) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def _in_url(piece: str, before: str) -> str | None:
    if not before:  # a whole URL, which `allow_hosts` then judges
        return piece or None
    # No escape keeps a URL parser from taking "." and ".." as steps through the path.
    return None if "?" not in before and piece in ("", ".", "..") else quote(piece, safe="")


def _in_header(piece: str, _: str) -> str | None:
    return piece if is_header_value(piece) else None
