"""The command line. A command imports what it needs when it runs, so that `--help` is quick."""

from importlib import import_module

import click

_MODULES = (
    "work",
    "serve",
    "setup",
    "check",
    "new_port",
    "inspect",
    "tokens",
    "storage",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="recloser")
def cli() -> None:
    """Recloser runs durable routes over unreliable services.

    Exit status: 0 on success, 1 when the work failed, 2 for bad usage or input.
    """


for module in _MODULES:
    for command in import_module(f"{__name__}.{module}").COMMANDS:
        cli.add_command(command)


def main() -> None:
    cli(prog_name="recloser")
