"""`restart`, `breakers`, `plants` and `nodes`."""

from pathlib import Path

import click

from .options import BadInput, Common, common, completing, plants_option
from .output import COUNTED, count_cells, duration, print_rows

_plant_argument = click.argument("plant", shell_complete=completing("plants", "plant_id"))
_plants_argument = click.argument(
    "plant_ids", metavar="PLANT[,PLANT]...", shell_complete=completing("plants", "plant_id")
)
_port_argument = click.argument("port", shell_complete=completing("breakers", "port"))


def _change(options: Common, endpoint: tuple[str, ...], said: str, **order: object) -> None:
    options.say(options.client().post(*endpoint, order=options.order(**order)), said)


@click.command()
@click.argument("actor", metavar="PATH", shell_complete=completing("tree", "path"))
@common(remote=True, audited=True)
def restart(options: Common, actor: str) -> None:
    """Restart one actor, as `tree` names it. Its cases go on from their journals.

    \b
    Examples:
      recloser restart node/worker-0
      recloser restart node/worker-1/acme/port/lookup --why "stuck connection"
    """
    _change(options, ("restart",), f"Restarting {actor}.", path=actor)


@click.group()
def breakers() -> None:
    """List circuit breakers, close one, or hold one open.

    \b
    Examples:
      recloser breakers list --state open
      recloser breakers open acme notify --why "receiver's maintenance window"
      recloser breakers reset acme notify
    """


@breakers.command("list")
@plants_option
@click.option("--state", type=click.Choice(["closed", "open", "half_open"]), help="Only breakers in this state.")
@common(remote=True)
def list_breakers(options: Common, plants: tuple[str, ...], state: str | None) -> None:
    """Show each plant's breakers."""
    rows = [row for row in options.reader().breakers(plants) if state in (None, row["state"])]
    if not options.as_json:
        rows = [row | {"probe_in": row["probe_in_ms"] and duration(row["probe_in_ms"])} for row in rows]
    print_rows(options.as_json, rows, ("plant_id", "port", "provider", "state", "held", "probe_in"), "No breakers.")


@breakers.command()
@_plants_argument
@_port_argument
@common(remote=True, audited=True)
def reset(options: Common, plant_ids: str, port: str) -> None:
    """Close a breaker, and wake the cases that wait on it."""
    for plant in plant_ids.split(","):
        _change(options, ("plants", plant, "breakers", port, "reset"), f"The breaker of {port} is closed for {plant}.")


@breakers.command("open")
@_plant_argument
@_port_argument
@common(remote=True, audited=True)
def hold_open(options: Common, plant: str, port: str) -> None:
    """Hold a breaker open until it is reset. Calls fail fast, and side effects wait."""
    _change(options, ("plants", plant, "breakers", port, "open"), f"The breaker of {port} is held open for {plant}.")


@click.group()
def plants() -> None:
    """List plants, add or remove one, pause it, resume it, or move it.

    \b
    Examples:
      recloser plants list
      recloser plants add globex globex.yaml
      recloser plants pause acme --why "a wrong limit in its file"
      recloser plants resume acme
    """


@plants.command("list")
@common(remote=True)
def list_plants(options: Common) -> None:
    """Show each plant, with its cases counted by state."""
    rows = options.reader().plants()
    for row in () if options.as_json else rows:
        row["state"] = "paused" if row["paused"] else "active" if row["in_conf"] else "not in the conf"
        row |= dict(zip(COUNTED, count_cells(row["counts"]), strict=True))
    print_rows(options.as_json, rows, ("plant_id", "state", "mode", *COUNTED), "No plants.")


@plants.command()
@click.argument("plant")
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path))
@common(remote=True, audited=True)
def add(options: Common, plant: str, file: Path | None) -> None:
    """Add a plant to a running node, or replace the settings of one that was added so.

    FILE holds the keys of a plant's file, as YAML or JSON, and `-` is standard input. ${...} is not filled in.
    """
    from recloser.actors.model.values import encode
    from recloser.actors.settings.conf_errors import ConfError
    from recloser.actors.settings.documents import read_document

    try:
        settings = file and read_document(Path("/dev/stdin") if str(file) == "-" else file, str(file), {})
    except ConfError as error:
        raise BadInput(str(error)) from None
    body = encode({} if settings is None else settings)
    added = options.client().request("PUT", ("plants", plant), options.order(), body)
    options.say(added, f"{plant} is added, and takes cases." if added["created"] else f"{plant} has its new settings.")


@plants.command()
@_plant_argument
@common(remote=True, audited=True)
def remove(options: Common, plant: str) -> None:
    """Remove a plant that `add` added. Its cases stay, and those that are unfinished park."""
    options.say(options.client().request("DELETE", ("plants", plant), options.order()), f"{plant} is removed.")


@plants.command()
@_plants_argument
@common(remote=True, audited=True)
def pause(options: Common, plant_ids: str) -> None:
    """Stop a plant's new leases and side effects. Its intake goes on."""
    for plant in plant_ids.split(","):
        _change(options, ("plants", plant, "pause"), f"{plant} is paused. It still accepts cases.")


@plants.command()
@_plants_argument
@common(remote=True, audited=True)
def resume(options: Common, plant_ids: str) -> None:
    """Let a paused plant go on."""
    for plant in plant_ids.split(","):
        _change(options, ("plants", plant, "resume"), f"{plant} is running.")


@plants.command()
@_plant_argument
@click.argument("node", shell_complete=completing("nodes", "node"))
@common(remote=True, audited=True)
def move(options: Common, plant: str, node: str) -> None:
    """Move a plant, with its cases, ledgers and files, to another node of the fleet. It is safe to interrupt."""
    moved = options.client().patient().post("plants", plant, "move", order=options.order(node=node))
    options.say(moved, f"{plant} runs on {node}.")


@plants.command("start-afresh")
@click.argument("plant")
@common(remote=True, audited=True)
def start_afresh(options: Common, plant: str) -> None:
    """Start a plant empty, if the node with its data will never join the fleet. It forgets what it has sent."""
    _change(options, ("plants", plant, "start-afresh"), f"{plant} is running, with no cases and no idempotency keys.")


@click.command()
@common(remote=True)
def nodes(options: Common) -> None:
    """Show the fleet's nodes, their health and their plants.

    \b
    Example:
      recloser nodes --url https://pune.example.com:8420
    """
    rows = options.client().nodes()
    print_rows(options.as_json, rows, ("node", "state", "url", "conf", "plants"), "This node is not part of a fleet.")


COMMANDS = restart, breakers, plants, nodes
