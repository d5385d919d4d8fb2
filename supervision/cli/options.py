"""The options and errors that all commands share."""

import functools
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import orjson

from recloser.actors.model.errors import RecloserError

from ..monitoring.logs import printable
from .output import add_colours, print_json
from .reading import NodeReader

if TYPE_CHECKING:
    from recloser.actors.application import Application

    from ..conf.model import Conf
    from .client import NodeClient

SAMPLE_CONF = Path(__file__).resolve().parents[2] / "conf"
DEFAULT_DATA = "recloser-data"
_UNITS_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


class Failure(RecloserError, click.ClickException):
    """The work failed."""

    def format_message(self) -> str:
        return "\n".join(map(printable, self.message.splitlines()))


class BadInput(Failure):
    exit_code = 2


@dataclass(frozen=True)
class Common:
    conf: Path | None
    data: Path
    as_json: bool
    url: str | None
    token: str | None
    why: str | None = None

    def load_conf(self, *, holding: bool = False) -> "Conf":
        from recloser.actors.settings.conf_errors import ConfError

        from ..conf.loader import load

        try:
            return load(self.conf or SAMPLE_CONF, holding=holding)
        except ConfError as error:
            raise BadInput(f"the conf in {self.conf or SAMPLE_CONF} is refused:\n{error}") from None

    def conf_with_plants(self) -> "Conf":
        if not (conf := self.load_conf()).plants:
            raise BadInput("the conf has no plant; add an empty file such as plants/acme.yaml")
        return conf

    def last_conf(self) -> Path | None:
        """The conf folder of the node that last ran on the data folder."""
        with suppress(OSError, ValueError, KeyError):
            return Path(orjson.loads((self.data / "node.lock").read_bytes())["conf"])
        return None

    def application(self) -> "Application":
        """That of the conf that is named, or else of the one that last ran, or else of the shipped sample."""
        from .applications import first_application

        return first_application(self.conf, self.last_conf(), SAMPLE_CONF)

    def say(self, value: object, *lines: str) -> None:
        """Prints the value with --json, and otherwise the lines."""
        if self.as_json:
            print_json(value)
        else:
            click.echo("\n".join(map(printable, lines)))

    def client(self) -> "NodeClient":
        from .client import connect

        return connect(self.data, self.url, self.token)

    def reader(self) -> NodeReader:
        """The running node, or else its data folder, which answers the same questions."""
        from .client import running_node

        if self.url or running_node(self.data) is not None:
            return self.client()
        from .stopped_node import StoppedNode

        return StoppedNode(self.data, self.application, self.last_conf())

    def order(self, **more: object) -> dict[str, object]:
        """The body of a request that changes something, with what the audit log notes of it."""
        return {"user": os.environ.get("SUDO_USER") or os.environ.get("USER"), "why": self.why, **more}

    def spelled(self, command: str) -> str:
        """A command to paste, aimed at the same node."""
        place = ["--url", self.url] if self.url else ["--data", str(self.data)]
        implied = os.environ.get("RECLOSER_URL") if self.url else os.environ.get("RECLOSER_DATA", DEFAULT_DATA)
        return command if place[1] == implied else f"{command} {shlex.join(place)}"


def sample_files() -> tuple[str, ...]:
    return tuple(map(str, sorted((SAMPLE_CONF / "samples").glob("*json"))))


def known(kind: str, name: str, names: Collection[str]) -> str:
    from recloser.actors.settings.conf_errors import unknown

    if name not in names:
        raise BadInput(unknown(kind, name, names))
    return name


def chosen_route(options: Common, name: str | None, names: Collection[str]) -> str:
    if name:
        return known("route", name, names)
    if not names:
        raise BadInput("the conf has no routes/NAME.yaml")
    default = next(iter(names)) if len(names) == 1 else options.application().default_route
    if default is None or default not in names:
        raise BadInput(f"name a route (`run` and `submit` take --route): {', '.join(names)}")
    return default


def milliseconds(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    """The callback of an option that takes a length of time."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,8})(ms|s|m|h|d)|0", text)):
        raise click.BadParameter(f"expected a number and a unit (ms, s, m, h or d) such as 30d, found {text!r}")
    return int(match[1]) * _UNITS_MS[match[2]] if match[1] else 0


def completing(listing: str, key: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Shell completion from one of the node's lists."""

    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        given = context.params
        options = Common(None, given.get("data") or Path(DEFAULT_DATA), False, given.get("url"), given.get("token"))
        try:
            rows = getattr(options.reader(), listing)()
        except Failure:
            return []
        names = dict.fromkeys(row[key] for row in (rows[listing] if isinstance(rows, dict) else rows))
        return [name for name in names if name.startswith(typed)]

    return complete


plants_option = click.option(
    "--plant",
    "plants",
    multiple=True,
    metavar="ID",
    shell_complete=completing("plants", "plant_id"),
    help="Only this plant. May be repeated.",
)


def common(*, remote: bool = False, audited: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the shared options, and hands them to the command as its first argument."""
    folder = click.Path(file_okay=False, path_type=Path)
    options = [
        click.option(
            "--conf", type=folder, envvar="RECLOSER_CONF", help="The conf folder.  [default: the shipped sample]"
        ),
        click.option(
            "--data",
            type=folder,
            envvar="RECLOSER_DATA",
            default=DEFAULT_DATA,
            show_default=True,
            help="The data folder.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    ]
    if remote:
        options += [
            click.option("--url", envvar="RECLOSER_URL", help="The node's address, in place of --data."),
            click.option("--token", envvar="RECLOSER_TOKEN", help="A token for --url. Prefer $RECLOSER_TOKEN."),
        ]
    names = ["conf", "data", "as_json", "url", "token"]
    if audited:
        names.append("why")
        options.append(click.option("--why", metavar="TEXT", help="Your reason, for the audit log."))

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            shared = Common(*(given.pop(name, None) for name in names))
            if sys.stdout.isatty():
                add_colours(shared.application().colours)
            command(shared, **given)

        decorated: Callable[..., None] = run
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def fleet_option(purpose: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--fleet", envvar="RECLOSER_FLEET", metavar="URL", help=purpose, show_envvar=True)


def require_fleet_extra() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise BadInput(
            'a fleet needs the extra `fleet`: in the project\'s folder, run pip install ".[fleet]"'
        ) from None
