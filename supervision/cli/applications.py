"""Finds the application of a conf folder, and offers its commands beside the runtime's."""

import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import click

from recloser.conf import COMMANDS as SAMPLE_COMMANDS

from .options import SAMPLE_CONF

if TYPE_CHECKING:
    from recloser.actors.application import Application

_CONF = "recloser.conf"


def first_application(*folders: Path | None) -> "Application":
    """It reads only the registry's `application`, so that a command can fix a conf that does not load."""
    from recloser.actors.application import Application
    from recloser.actors.settings import plugins
    from recloser.actors.settings.conf_errors import ConfError
    from recloser.actors.settings.documents import read_document

    for folder in filter(None, folders):
        for file in folder.glob("registry.y*ml"):
            with suppress(ConfError, ValueError):  # `check` says what is wrong with it
                registry = read_document(file, file.name, {})
                reference = registry.get("application") if isinstance(registry, dict) else None
                if isinstance(reference, str):
                    plugins.look_in(folder.resolve())
                    found = plugins.find(reference)
                    if isinstance(found, Application):
                        return found
    return Application()


class WithApplication(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--conf` belongs to the command, but is needed to find the command."""
        words = [part for word in args for part in word.split("=", 1)]
        named = next((value for option, value in pairwise(words) if option == "--conf"), None)
        ctx.meta[_CONF] = named or os.environ.get("RECLOSER_CONF")
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *self._application(ctx).commands})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        from recloser.actors.settings import plugins

        reference = self._application(ctx).commands.get(cmd_name)
        command: click.Command | None = plugins.find(reference) if reference else None
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if ctx.meta.get(_CONF):
            return super().format_commands(ctx, formatter)
        listed = {name: click.Command(name, help=text) for name, text in SAMPLE_COMMANDS.items()}
        return click.Group(commands={**listed, **self.commands}).format_commands(ctx, formatter)

    def _application(self, ctx: click.Context) -> "Application":
        named = ctx.meta.get(_CONF)
        return first_application(Path(named) if named else None, SAMPLE_CONF)
