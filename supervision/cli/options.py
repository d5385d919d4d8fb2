"""The options and errors that all commands share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from recloser.supervision.cli.client import Client
    from recloser.supervision.conf.model import Conf

SAMPLE_CONF = Path(__file__).resolve().parents[2] / "conf"


class Failure(click.ClickException):
    """The work failed."""

    def format_message(self) -> str:
        from recloser.supervision.logs import printable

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

    def load_conf(self) -> "Conf":
        from recloser.actors.mistakes import ConfError
        from recloser.supervision.conf.loader import load

        try:
            return load(self.conf or SAMPLE_CONF)
        except ConfError as error:
            raise BadInput(f"the conf in {self.conf or SAMPLE_CONF} is refused:\n{error}") from None

    def client(self) -> "Client":
        from recloser.supervision.cli.client import connect

        return connect(self.data, self.url, self.token)


def common(*, remote: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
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
            default="recloser-data",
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

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            command(Common(*(given.pop(name, None) for name in ("conf", "data", "as_json", "url", "token"))), **given)

        decorated: Callable[..., None] = run
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate
