"""`tree`."""

import click

from recloser.supervision.cli.options import Common, common


@click.command()
@click.option("--plant", "plants", multiple=True, metavar="ID", help="Only this plant. May be repeated.")
@common(remote=True)
def tree(options: Common, plants: tuple[str, ...]) -> None:
    """Show the supervision tree."""
    from recloser.supervision.cli.output import print_json, print_table

    rows = options.client().get("tree", plant=plants or None)
    columns = "path", "kind", "pid", "state", "restarts"
    print_json(rows) if options.as_json else print_table(columns, ([row[name] for name in columns] for row in rows))


COMMANDS = (tree,)
