"""Which of a conf's values are secrets. Too few leaks one; too many masks honest data, which is a wrong result too."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from urllib.parse import unquote

from recloser.actors.mistakes import Where

_SURE_NAME = re.compile(
    r"(^|[-_.])(api[-_]?keys?|(access|secret|private|signing|subscription|licen[cs]e)[-_]?key|secrets?|credentials?"
    r"|pass(word|wd|phrase)|authorization|(?<!page_)(?<!next_)(?<!stop_)token)$"
)
_LIKELY_NAME = re.compile(r"(^|[-_.])(key|auth|sign|sig|signature|cookie|pass|pwd|pin)$")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_RANDOM_RUN = re.compile(r"[A-Za-z0-9+/]{12,}")
_FIELD_NAME = re.compile(r"[a-z]+([_.][a-z]+)*")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?:([^/\s:]*):([^/\s]+)@)?[^?\s]*(?:\?(\S*))?", re.IGNORECASE)
_PAIR = re.compile(r"([\w-]+)=([^&;\s]+)")
_SCHEME = re.compile(r"^((bearer|basic|token|apikey|key) +|whsec_)", re.IGNORECASE)


def secrets_in(where: Where, text: str, given: Mapping[str, str]) -> set[str]:
    """`text` is the value at `where`, once filled in. `given` holds what each of its `${name}` stood for."""
    keys = [key for key in where[1:] if isinstance(key, str)]
    if not keys or keys[-1] == "client_key":  # that one is a path
        return set()
    of_port = keys[0] in ("ports", "alerts")
    section = keys[-2] if of_port and len(keys) > 2 else ""
    is_sent = section in ("headers", "query")
    found = set(_in_urls(text, given))
    for name, value in given.items():
        is_lone_word = of_port and name.startswith("file:") and not re.search(r"\s|://", value)
        if is_sent or is_lone_word or any(_says_secret(label, value, doubtful=True) for label in _labels(name)):
            found.add(value)
    is_template = section == "query" and "{" in text
    is_login = section == "headers" and not keys[-1].lower().endswith("key")
    is_named = (
        _says_secret(keys[-1], text, doubtful=bool(given) or is_login) if of_port or given else _is_sure(keys[-1])
    )
    if is_named and not is_template:
        found |= {text, *(value for _, value in _PAIR.findall(text) if keys[-1].lower() == "cookie")}
    return found | {_SCHEME.sub("", secret) for secret in found}


def _labels(name: str) -> list[str]:
    """A variable's name; or a file's, and its folder's."""
    path = PurePath(name.removeprefix("file:"))
    return [path.name, path.stem, path.parent.name]


def _in_urls(text: str, given: Mapping[str, str]) -> Iterator[str]:
    for user, password, query in _URL.findall(text) if "://" in text else ():
        if password:
            yield from (password, unquote(password), f"{unquote(user)}:{unquote(password)}")
        yield from (value for value in given.values() if value in query)
        for name, value in _PAIR.findall(query):
            came_filled = any(value in whole for whole in given.values())
            if "{" not in value and _says_secret("key" if came_filled and not _is_sure(name) else name, value):
                yield from (value, unquote(value))


def _says_secret(name: str, value: str, *, doubtful: bool = False) -> bool:
    """A name such as `key` or `sort_key` may mean a credential or a field, so its value decides.

    It is a secret if it looks random. A `doubtful` one, such as one kept out of the file, is unless it names a field.
    """
    if _is_sure(name):
        return True
    if not _LIKELY_NAME.search(_words(name)):
        return False
    return not _FIELD_NAME.fullmatch(value) if doubtful else _looks_random(value)


def _is_sure(name: str) -> bool:
    return bool(_SURE_NAME.search(_words(name)))


def _words(name: str) -> str:
    return _CAMEL_HUMP.sub("_", name).lower()


def _looks_random(value: str) -> bool:
    mixed = (run for run in _RANDOM_RUN.findall(value) if re.search(r"[0-9][A-Za-z]", run))
    return bool(_SCHEME.match(value) or value.startswith("sk-") or any(mixed))
