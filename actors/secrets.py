"""The one place that removes secrets from what is journaled, logged or shown."""

import base64
import html
import json
import re
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import quote, quote_plus

from recloser.actors.values import Json

MASK = "[secret]"
SHORTEST = 6
"""A shorter value would match honest data, and masking that would corrupt it."""
SHORTEST_START = 12
"""In a message, this much of a secret's start is masked too, since whoever quoted it may have cut it short."""


class Scrubber:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings = {form for secret in secrets if len(secret) >= SHORTEST for form in _spellings(secret)}
        self._forms = sorted(spellings, key=lambda form: (-len(form.encode()), form))
        self._needles = [form.encode() for form in self._forms]

    def finds(self, data: bytes) -> bool:
        return bool(self._needles) and any(needle in data for needle in self._needles)

    def text(self, text: str) -> str:
        """For a message: an error or a log line."""
        pieces, at = [], 0
        while match := self._starts.search(text, at):
            start = match.start()
            forms = (form for form in self._forms if form.startswith(match[0]))
            length = max(_shared_length(form, text[start : start + len(form)]) for form in forms)
            pieces += [text[at:start], MASK]
            at = start + length
        return "".join([*pieces, text[at:]])

    def value(self, value: Json, *, is_message: bool = False) -> Json:
        """For data, where only a whole secret is masked, and a number only if it is one."""
        if isinstance(value, str):
            return self.text(value) if is_message else self._wholes.sub(MASK, value)
        if isinstance(value, dict):
            return {self.value(key): self.value(item, is_message=is_message) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, is_message=is_message) for item in value]
        return MASK if self._wholes.fullmatch(str(value)) else value

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Part of a stream as what is clean and can be written, and a tail that the next chunk may complete."""
        if not self._needles:
            return data, b""
        cut = max(0, len(data) - len(self._needles[0]) + 1)
        across = ((data.find(n, max(0, cut - len(n) + 1), cut + len(n) - 1), len(n)) for n in self._needles)
        cut = max((start + length for start, length in across if start >= 0), default=cut)
        return self.data(data[:cut]), data[cut:]

    def data(self, data: bytes) -> bytes:
        for needle in self._needles:
            data = data.replace(needle, MASK.encode())
        return data

    @cached_property
    def _wholes(self) -> re.Pattern[str]:
        return _any_of(self._forms)

    @cached_property
    def _starts(self) -> re.Pattern[str]:
        return _any_of(dict.fromkeys(form[:SHORTEST_START] for form in self._forms))


def _shared_length(form: str, text: str) -> int:
    return next((n for n, letter in enumerate(text) if letter != form[n]), len(text))


def _any_of(forms: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, forms)) or r"\A(?!)")


def _spellings(secret: str) -> set[str]:
    """The ways in which a service may echo a secret, each also as it stands inside JSON text."""
    echoes = {
        secret,
        quote(secret),
        quote(secret, safe=""),
        quote_plus(secret),
        html.escape(secret),
        repr(secret)[1:-1],
        json.dumps(secret)[1:-1],
        json.dumps(secret)[1:-1].replace("/", "\\/"),
        base64.b64encode(secret.encode()).decode().rstrip("="),
    }
    return echoes | {json.dumps(echo, ensure_ascii=False)[1:-1] for echo in echoes}
