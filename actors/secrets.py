"""The one place that removes secrets from what is journaled, logged or shown."""

import base64
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from recloser.actors.values import Json

MASK = "[secret]"
SHORTEST = 6
"""A shorter value would match honest data, and masking that would corrupt it."""


class Scrubber:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings = {form for secret in secrets if len(secret) >= SHORTEST for form in _spellings(secret)}
        longest_first = sorted(spellings, key=len, reverse=True)
        self._needles = [form.encode() for form in longest_first]
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def finds(self, data: bytes) -> bool:
        return bool(self._needles) and any(needle in data for needle in self._needles)

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text)

    def value(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(str(value)) if self._pattern.search(str(value)) else value

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """Part of a stream as what is clean and can be written, and a tail that the next chunk may complete."""
        if not self._needles:
            return data, b""
        cut = max(0, len(data) - len(self._needles[0]) + 1)
        for needle in self._needles:
            start = data.find(needle, max(0, cut - len(needle) + 1), cut + len(needle) - 1)
            if start >= 0:
                cut = start + len(needle)
        return self.data(data[:cut]), data[cut:]

    def data(self, data: bytes) -> bytes:
        for needle in self._needles:
            data = data.replace(needle, MASK.encode())
        return data


def _spellings(secret: str) -> set[str]:
    """The ways in which a service may echo a secret."""
    return {
        secret,
        quote(secret, safe=""),
        quote_plus(secret),
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        secret.replace("/", "\\/"),
        base64.b64encode(secret.encode()).decode().rstrip("="),
    }
