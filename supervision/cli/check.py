"""`check`."""

import sys

import click

from ..monitoring.logs import printable
from .options import SAMPLE_CONF, Common, common, known
from .output import print_json


@click.command()
@click.option("--tree", metavar="ROUTE", help="Draw this route as a tree.")
@click.option("--mermaid", metavar="ROUTE", help="Draw this route as a Mermaid flowchart.")
@common()
def check(options: Common, tree: str | None, mermaid: str | None) -> None:
    """Check a conf, and name each mistake by file and line. It starts no node and calls no port.

    \b
    Examples:
      recloser check --conf myconf
      recloser check --conf myconf --tree orders
      recloser check --conf myconf --mermaid orders > orders.mmd
    """
    from recloser.actors.settings.conf_errors import ConfError

    from ..conf.loader import load
    from . import drawing

    folder = options.conf or SAMPLE_CONF
    try:
        conf = load(folder)
    except ConfError as error:
        mistakes = sorted(error.mistakes, key=lambda mistake: (mistake.where[0], mistake.line))
        if options.as_json:
            found = [
                {"file": m.where[0], "line": m.line or None, "at": m.where[1:], "message": m.message} for m in mistakes
            ]
            print_json({"ok": False, "mistakes": found})
        else:
            lines = [*map(str, mistakes), f"{len(mistakes)} mistake(s) in {folder}"]
            click.echo("\n".join(map(printable, lines)), err=True)
        sys.exit(2)
    drawings = {}
    for form, name, draw in (("tree", tree, drawing.tree), ("mermaid", mermaid, drawing.mermaid)):
        if name is not None:
            drawings[form] = draw(conf.routes[known("route", name, conf.routes)].outline)
    names_of = {"plants": list(conf.plants), "ports": list(conf.registry.ports), "routes": list(conf.routes)}
    if options.as_json:
        return print_json({"ok": True, "mistakes": [], **names_of, **drawings})
    counts = ", ".join(f"{len(names)} {kind[:-1]}(s)" for kind, names in names_of.items())
    return click.echo("\n\n".join(drawings.values()) or printable(f"The conf in {folder} is valid: {counts}."))


COMMANDS = (check,)
