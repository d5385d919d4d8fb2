"""A conf folder's files as plain values, with `${...}` filled in. Every process builds its conf from these."""

import difflib
import os
import re
import tokenize
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from attrs import Factory, frozen

from recloser.actors.compiler import python_routes
from recloser.actors.model.secrets import Secret
from recloser.actors.model.values import Json
from recloser.actors.settings import plugins
from recloser.actors.settings.conf_errors import Mistake, Mistakes, Where, mistake
from recloser.actors.settings.documents import MAX_BYTES, Lines, read_document

from .secrecy import MARKED, secrets_in

REGISTRY = "registry.yaml"
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,63}")
NAME_RULE = "up to 64 letters, digits and `_.:-`, starting with a letter, digit or `_`"

_VARIABLE = re.compile(r"\$\$\{|\$\{([^}]*)\}")
_VARIABLE_NAME = re.compile(r"\w+")
_NOT_TEXT = re.compile(r"[\ud800-\udfff]")


@frozen
class Sources:
    folder: str
    registry: Json
    plants: dict[str, Json]
    routes: dict[str, Json]
    secrets: dict[str, list[Secret]]
    """By the file that gave them."""
    readings: dict[str, Json] = Factory(dict)
    """What ports' settings read from other files. The first build fills it."""
    held: dict[str, str] = Factory(dict)
    """The plants whose files are left unread, each with its mistake."""


def read_sources(
    folder: Path,
    lines: Lines,
    earlier: Sources | None = None,
    held: Mapping[str, str] = {},
    faked: Collection[str] = (),
) -> Sources:
    """The secrets of `earlier` stay secret: a call in flight still bears them, and a service may still echo them.

    The variables of the `faked` ports need not be set.
    """
    folder = folder.resolve()
    if not (folder / REGISTRY).is_file():
        raise mistake((str(folder),), f"holds no {REGISTRY}; `recloser init DIR` writes a conf")
    reader = _Reader(folder, lines, {f"plants/{plant_id}" for plant_id in held}, faked)
    for file, secrets in earlier.secrets.items() if earlier else ():
        reader.secrets[file].update(Secret(*secret) for secret in secrets)
    registry = reader.read(REGISTRY, fill=True)
    plants = reader.read_all("plants", fill=True)
    routes = reader.read_all("routes", fill=False)
    reader.add_python_routes(routes)
    reader.mistakes.raise_any()
    secrets_by_file = {file: sorted(found) for file, found in reader.secrets.items() if found}
    return Sources(str(folder), registry, plants, routes, secrets_by_file, held=dict(held))


class _Reader:
    def __init__(self, folder: Path, lines: Lines, unread: set[str], faked: Collection[str]) -> None:
        self._faked = faked
        self._folder = folder
        self._lines = lines
        self._unread = unread
        self.mistakes = Mistakes()
        self.secrets: defaultdict[str, set[Secret]] = defaultdict(set)

    def read_all(self, kind: str, *, fill: bool) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for path in sorted((self._folder / kind).glob("[!.]*")):
            if path.suffix.lower() not in (".yaml", ".yml") or f"{kind}/{path.stem}" in self._unread:
                continue
            file = f"{kind}/{path.name}"
            if not NAME.fullmatch(path.stem):
                self.mistakes.append(Mistake((file,), f"the file's name is used in URLs and headers: {NAME_RULE}"))
            elif path.stem in found:
                self.mistakes.append(Mistake((file,), f"another file already defines `{path.stem}`"))
            else:
                found[path.stem] = self.read(file, fill=fill, called=f"{kind}/{path.stem}.yaml")
        return found

    def add_python_routes(self, routes: dict[str, Json]) -> None:
        plugins.look_in(self._folder)
        for path in sorted((self._folder / "routes").glob("[!.]*.py")):
            file = f"routes/{path.name}"
            with self.mistakes.noting():
                for name, document in python_routes.documents_of(file, _source_of(path, file)).items():
                    if name in routes:
                        raise mistake((file,), f"another file already defines the route `{name}`")
                    if not NAME.fullmatch(name):
                        raise mistake((file,), f"the name `{name}` is used in URLs and headers: {NAME_RULE}")
                    routes[name] = document

    def read(self, file: str, *, fill: bool, called: str | None = None) -> Json:
        value = None
        with self.mistakes.noting():
            value = read_document(self._folder / file, called or file, self._lines)
        value = {} if value is None else value
        return self._filled(value, (called or file,)) if fill else value

    def _filled(self, value: Json, where: Where) -> Json:
        if isinstance(value, dict):
            return {key: self._filled(item, (*where, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item, (*where, index)) for index, item in enumerate(value)]
        if type(value) not in (str, int):
            return value
        given: dict[str, str] = {}

        def fill(match: re.Match[str]) -> str:
            return "${" if match[1] is None else given.setdefault(match[1], self._value_of(match[1], where))

        text = _VARIABLE.sub(fill, str(value))
        self.secrets[str(where[0])] |= secrets_in(where, text, given)
        return text if isinstance(value, str) else value

    def _value_of(self, name: str, where: Where) -> str:
        name = name.removeprefix(MARKED)
        try:
            return _file(self._folder / name.removeprefix("file:")) if name.startswith("file:") else _variable(name)
        except ValueError as error:
            if where[1:2] == ("ports",) and where[2:3] and where[2] in self._faked:
                return _placeholder(str(where[-1]), name)
            self.mistakes.append(Mistake(where, str(error)))
            return ""


def _source_of(path: Path, file: str) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise mistake((file,), f"it is larger than the limit of {MAX_BYTES:,} bytes")
        with tokenize.open(path) as text:
            return text.read()
    except (OSError, SyntaxError, ValueError) as error:
        raise mistake((file,), f"cannot read it: {error}") from None


def _file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from None
    if not text.strip():
        raise ValueError(f"{path} is empty")
    if len(text) > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    return text.strip()


def _placeholder(key: str, name: str) -> str:
    if key.endswith("url") and re.search("url|base|endpoint", name, re.IGNORECASE):
        return "http://unset.invalid"
    return "1000" if key.endswith(("_ms", "_s")) or key.startswith("max_") else "unset-variable"


def _variable(name: str) -> str:
    if not _VARIABLE_NAME.fullmatch(name):
        raise ValueError(
            "expected `${NAME}` or `${file:PATH}`, with or without `secret:` first; "
            "there are no defaults, and `$${` is a plain `${`"
        )
    if not (value := os.environ.get(name, "").strip()):
        nearest = difflib.get_close_matches(name, os.environ, n=1, cutoff=0.85) if name not in os.environ else []
        raise ValueError(
            f"the environment variable {name} is not set" + "".join(f"; did you mean {n}?" for n in nearest)
        )
    if _NOT_TEXT.search(value):
        raise ValueError(f"the environment variable {name} is not UTF-8 text")
    return value
