"""The command line. A command imports what it needs when it runs, so that `--help` is quick."""

from importlib import import_module

import click

from .applications import WithApplication

_MODULES = (
    "submit",
    "serve",
    "new",
    "init",
    "check",
    "new_port",
    "inspect",
    "control",
    "cases",
    "drill",
    "tokens",
    "storage",
)


@click.group(cls=WithApplication, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="recloser")
def cli() -> None:
    """Recloser runs durable routes over unreliable services.

    \b
    Examples:
      recloser run                  run the shipped samples
      recloser status               what is wrong, and the command that fixes it
      recloser cases show ID        why a case is where it is
      recloser drill                what a route does when each of its ports is down

    Exit status: 0 on success, 1 when the work failed, 2 for bad usage or input.
    """


for module in _MODULES:
    for command in import_module(f"{__name__}.{module}").COMMANDS:
        cli.add_command(command)


def main() -> None:
    cli(prog_name="recloser")
