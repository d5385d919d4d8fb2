"""`drill`."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recloser.actors.model.values import BadValue, parse

from ..monitoring import logs
from .drill_report import as_json, print_report
from .options import BadInput, Common, Failure, chosen_route, common, known, sample_files
from .output import print_json

if TYPE_CHECKING:
    from recloser.actors.route import Route

    from ..conf.model import Conf
    from ..rehearsal.drill import Input


@click.command()
@click.argument("name", metavar="[ROUTE]", required=False)
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option(
    "--down", "sets", multiple=True, metavar="PORT,PORT", help="Also take these down together. May be repeated."
)
@click.option(
    "--signal", "signals", multiple=True, metavar="NAME[=JSON]", help="Send it to each case. May be repeated."
)
@click.option("--warm", is_flag=True, help="Run each plant's first input before the outage, to fill its caches.")
@click.option("--plant", metavar="ID", help="The plant.  [default: each item's plant_id, or else the first]")
@common()
def drill(
    options: Common,
    name: str | None,
    files: tuple[str, ...],
    sets: tuple[str, ...],
    signals: tuple[str, ...],
    warm: bool,
    plant: str | None,
) -> None:
    """Take each of a route's ports down in turn, and show what the route does. Exit 1 if a promise breaks.

    It runs the items of each FILE, or the shipped samples, in a scratch node on a fake clock. Side effects are
    captured and never sent. The other ports are called for real while they are up.

    \b
    Examples:
      recloser drill
      recloser drill --down model_a,model_b
      recloser drill alert alerts.ndjson --conf myconf --plant acme
    """
    from ..rehearsal import drill

    conf = options.conf_with_plants()
    logs.Formatter.scrubber = conf.scrubber
    logs.install(logging.CRITICAL)
    name = chosen_route(options, name, conf.routes)
    route = conf.routes[name]
    together = [tuple(known("port", port.strip(), conf.registry.ports) for port in text.split(",")) for text in sets]
    outages = list(dict.fromkeys([*((port,) for port in _ports_of(conf, name)), *together]))
    sent = [_signal(text) for text in signals]
    inputs = [given._replace(signals=sent) for given in _inputs(conf, route, files, plant)]
    scenarios = drill.drill(conf, name, inputs, outages, warm)
    healthy = next(scenarios)
    if healthy.refused and (files or not healthy.trials):
        item, why = next(iter(healthy.refused.items()))
        raise BadInput(f"route {name} refuses {item}: {why}\nGive it inputs that it takes: recloser drill {name} FILE")
    if not healthy.trials:
        raise BadInput("--warm uses up each plant's first input, so it needs a second")
    done = [healthy, *scenarios]
    if options.as_json:
        print_json([as_json(scenario, healthy) for scenario in done])
    else:
        print_report(name, done)
    useless = all(trial.during["error"] for trial in healthy.trials)
    if useless:
        why = healthy.trials[0].during["error"]
        Failure(f"nothing was tested: with every port up, each input fails ({why['code']}: {why['message']})").show()
    sys.exit(useless or any(scenario.broken for scenario in done))


def _ports_of(conf: "Conf", name: str) -> list[str]:
    """With those of the routes that it starts."""
    routes = [name]
    for each in routes:
        routes += sorted(conf.routes[each].children.difference(routes))
    return [port for each in routes for port in conf.routes[each].ports]


def _signal(text: str) -> tuple[str, Any]:
    name, _, body = text.partition("=")
    try:
        return name, parse(body.encode(errors="replace") or b"null", 64)
    except BadValue as error:
        raise BadInput(f"--signal {name}: {error}") from None


def _inputs(conf: "Conf", route: "Route", files: tuple[str, ...], plant: str | None) -> Iterator["Input"]:
    from ..rehearsal.drill import Input

    if route.takes_stream and not files:
        raise BadInput(f"route {route.name} reads a stream; give it one: recloser drill {route.name} FILE")
    fallback = known("plant", plant, conf.plants) if plant else next(iter(conf.plants))
    for file in dict.fromkeys(files) or sample_files():
        for where, body in _items(file, route.takes_stream, conf.registry.limits.nesting):
            named = body.get("plant_id") if isinstance(body, dict) else None
            plant_id = named if not plant and isinstance(named, str) and named in conf.plants else fallback
            if named and files and not plant:
                known("plant", str(named), conf.plants)
            name = where if files else Path(where).name
            yield Input(name, plant_id, body | {"plant_id": plant_id} if named else body)


def _items(file: str, whole: bool, nesting: int) -> list[tuple[str, Any]]:
    from ..gateway.items import cut

    found = []
    line = 1
    try:
        with click.open_file(file, "rb") as stream:
            data = stream.read()
        if whole:
            return [(file, data.decode())]
        for line, item in cut(data)[1]:
            if isinstance(item, BadValue):
                raise item
            found.append((f"{file}:{line}", parse(item, nesting)))
    except (OSError, ValueError) as error:
        raise BadInput(f"{file}:{line}: {error}") from None
    if not found:
        raise BadInput(f"{file} holds no item")
    lines = Counter(where for where, _ in found)
    return [(f"{where}#{n}" if lines[where] > 1 else where, body) for n, (where, body) in enumerate(found, 1)]


COMMANDS = (drill,)
