"""A conf folder's files as plain values, with `${...}` filled in. Every process builds its conf from these."""

import os
import re
from pathlib import Path

from attrs import frozen

from recloser.actors.documents import Lines, located, read_document
from recloser.actors.mistakes import ConfError, Mistake, Where, mistake
from recloser.actors.values import Json

REGISTRY = "registry.yaml"
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,63}")
NAME_RULE = "up to 64 letters, digits and `_.:-`, starting with a letter, digit or `_`"

_VARIABLE = re.compile(r"\$\$\{|\$\{([^}]*)\}")
_SECRET_KEY = re.compile(
    r"(^|[-_])((api)?key|token|secret|passw(or)?d|sign|auth(orization)?|cookie|credentials?)$", re.I
)
_IN_URL = re.compile(r"://[^/@\s]*:([^/@\s]+)@|[?&]([\w-]+)=([^&{}]+)")


@frozen
class Sources:
    folder: str
    registry: Json
    plants: dict[str, Json]
    routes: dict[str, Json]
    secrets: list[str]


def read_sources(folder: Path, lines: Lines) -> Sources:
    folder = folder.resolve()
    if not (folder / REGISTRY).is_file():
        raise mistake((str(folder),), f"holds no {REGISTRY}; `recloser init DIR` writes a conf")
    reader = _Reader(folder, lines)
    registry = reader.read(REGISTRY, fill=True)
    plants, routes = reader.read_all("plants", fill=True), reader.read_all("routes", fill=False)
    with located(lines):
        if reader.mistakes:
            raise ConfError(*reader.mistakes)
    return Sources(str(folder), registry, plants, routes, sorted(reader.secrets))


class _Reader:
    def __init__(self, folder: Path, lines: Lines) -> None:
        self._folder, self._lines = folder, lines
        self.mistakes: list[Mistake] = []
        self.secrets: set[str] = set()

    def read_all(self, kind: str, *, fill: bool) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for path in sorted((self._folder / kind).glob("[!.]*")):
            if path.suffix.lower() not in (".yaml", ".yml"):
                continue
            file = f"{kind}/{path.name}"
            if not NAME.fullmatch(path.stem):
                self.mistakes.append(Mistake((file,), f"the file's name is used in URLs and headers: {NAME_RULE}"))
            elif path.stem in found:
                self.mistakes.append(Mistake((file,), f"another file already defines `{path.stem}`"))
            else:
                found[path.stem] = self.read(file, fill=fill, called=f"{kind}/{path.stem}.yaml")
        return found

    def read(self, file: str, *, fill: bool, called: str | None = None) -> Json:
        try:
            value = read_document(self._folder / file, called or file, self._lines)
        except ConfError as error:
            self.mistakes += error.mistakes
            return {}
        value = {} if value is None else value
        return self._filled(value, (called or file,)) if fill else value

    def _filled(self, value: Json, where: Where) -> Json:
        if isinstance(value, dict):
            return {key: self._filled(item, (*where, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item, (*where, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        text = _VARIABLE.sub(lambda match: self._value_of(match, where), value)
        if _SECRET_KEY.search(str(where[-1])) and where[-1] != "client_key" and "{" not in text:
            self.secrets |= {text, text.rpartition(" ")[2], text.removeprefix("whsec_")}
        if "://" in text:
            self.secrets |= {
                secret or given for secret, name, given in _IN_URL.findall(text) if secret or _SECRET_KEY.search(name)
            }
        return text

    def _value_of(self, match: re.Match[str], where: Where) -> str:
        if (name := match[1]) is None:
            return "${"
        if from_file := name.startswith("file:"):
            path = self._folder / name.removeprefix("file:")
            try:
                value = path.read_text(encoding="utf-8-sig").strip()
            except (OSError, ValueError) as error:
                self.mistakes.append(Mistake(where, f"cannot read {path}: {getattr(error, 'strerror', 'not text')}"))
                return ""
        elif (value := os.environ.get(name, "")) == "":
            self.mistakes.append(Mistake(where, f"the environment variable {name} is not set"))
        if (
            from_file
            or "?" in match.string[: match.start()]
            or {"headers", "query"} & set(where)
            or _SECRET_KEY.search(name)
        ):
            self.secrets.add(value)
        return value
