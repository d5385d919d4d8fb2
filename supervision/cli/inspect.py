"""`status`, `tree`, `alerts`, `audit` and `completion`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from .options import Common, common, plants_option
from .output import COUNTED, count_cells, print_json, print_rows, table, text_of, when

WATCH_EVERY_S = 2
WATCH_PATIENCE_S = 2.8
"""A node waits two seconds for a worker, and then answers without it."""
SHOWN_PROBLEMS = 12
SHOWN_PLANTS = 10
NAMED_PLANTS = 3


@click.command()
@click.option("--watch", is_flag=True, help=f"Show it again every {WATCH_EVERY_S} s, until Ctrl-C.")
@plants_option
@common(remote=True)
def status(options: Common, watch: bool, plants: tuple[str, ...]) -> None:
    """Show what is wrong and the command that fixes it, then the busiest plants.

    \b
    Examples:
      recloser status
      recloser status --watch --plant acme
    """
    from .client import Unreachable

    if not watch:
        return _show_status(options, plants, watching=False)
    with suppress(KeyboardInterrupt):
        while True:
            try:
                _show_status(options, plants, watching=True)
            except Unreachable as error:
                error.show()
            time.sleep(WATCH_EVERY_S)
    return None


def _show_status(options: Common, plants: tuple[str, ...], watching: bool) -> None:
    from .client import NodeClient

    node = options.reader()
    if watching and isinstance(node, NodeClient):
        node.patient(WATCH_PATIENCE_S)
    found = node.status(plants)
    if options.as_json:
        return print_json(found)
    if watching:
        click.clear()
        click.echo(f"As of {time.strftime('%H:%M:%S')}")
    return click.echo("\n".join(_status_lines(options, found)))


def _status_lines(options: Common, found: Any) -> Iterator[str]:
    problems = found["problems"]
    plants = found["plants"]
    counts = found["counts"]
    headline = f"{len(problems)} problem(s)" if problems else "All is well."
    yield click.style(headline, "red" if problems else "green", bold=True)
    for problem in problems[:SHOWN_PROBLEMS]:
        yield from _problem_lines(options, problem)
    if len(problems) > SHOWN_PROBLEMS:
        yield f"\n... and {len(problems) - SHOWN_PROBLEMS} more: {options.spelled('recloser status --json')}"
    busiest = sorted(plants, key=lambda plant: (not plant["alerts"], -plant["counts"].get("open", 0)))[:SHOWN_PLANTS]
    rows = [(plant["plant_id"], plant["counts"]) for plant in busiest]
    rows += [(f"all {len(plants):,}", counts)] * (len(plants) > 1)
    if any(counts.values()):
        yield "\n" + table(["plant", *COUNTED], ([name, *count_cells(own)] for name, own in rows))
    if found["running"]:
        workers = sum(row["kind"] == "worker" for row in found["processes"])
        restarts = sum(row["restarts"] for row in found["processes"])
        yield f"\n{len(plants):,} plant(s) on {workers} worker(s); {restarts} process restart(s)."


def _problem_lines(options: Common, problem: Any) -> Iterator[str]:
    plants = problem["plants"]
    more = f" and {len(plants) - NAMED_PLANTS:,} more" if len(plants) > NAMED_PLANTS else ""
    cases = f" ({problem['cases']:,} case(s))" if problem["cases"] else ""
    where = click.style(f"{', '.join(plants[:NAMED_PLANTS]) or 'node'}{more}:", bold=True)
    yield f"\n{click.style('!', 'red', bold=True)} {where} {text_of(problem['what'])}{cases}"
    if problem["case_id"]:
        yield f"  See one: {click.style(options.spelled('recloser cases show ' + problem['case_id']), 'cyan')}"
    yield f"  {problem['advice']}: {click.style(text_of(options.spelled(problem['command'])), 'cyan')}"


@click.command()
@plants_option
@common(remote=True)
def tree(options: Common, plants: tuple[str, ...]) -> None:
    """Show the supervision tree. `restart` takes its paths.

    \b
    Example:
      recloser tree --plant acme
    """
    rows = options.client().tree(plants)
    print_rows(options.as_json, rows, ("path", "kind", "pid", "state", "restarts"), "")


@click.command()
@plants_option
@click.option("--kind", help="Only alerts of this kind, such as case_failed.")
@click.option("--clear", is_flag=True, help="Mark them as dealt with. One that fires again is active again.")
@common(remote=True, audited=True)
def alerts(options: Common, plants: tuple[str, ...], kind: str | None, clear: bool) -> None:
    """List alerts, folded by plant and cause, the latest first.

    \b
    Examples:
      recloser alerts --plant acme
      recloser alerts --clear --kind case_failed --why "bad input, sender told"
    """
    if clear:
        paths = [["plants", plant_id, "alerts"] for plant_id in plants] or [["alerts"]]
        count = sum(options.client().post(*path, "clear", order=options.order(kind=kind))["cleared"] for path in paths)
        return options.say({"cleared": count}, f"Cleared {count} alert(s).")
    rows = [row for row in options.reader().alerts(plants) if kind in (None, row["kind"])]
    if not options.as_json:
        rows = [row | {"last": when(row["last_at"]), "state": "active" if row["active"] else "over"} for row in rows]
    return print_rows(options.as_json, rows, ("last", "plant_id", "kind", "state", "count", "message"), "No alerts.")


@click.command()
@plants_option
@click.option("--limit", type=click.IntRange(1, 10_000), default=100, show_default=True)
@common(remote=True)
def audit(options: Common, plants: tuple[str, ...], limit: int) -> None:
    """List operators' changes, the latest first: who, when, why, and the value before.

    \b
    Example:
      recloser audit --plant acme --limit 20
    """
    rows = options.reader().audit(plants, limit)
    columns = "at", "who", "user", "action", "plant_id", "target", "before", "why"
    shown = rows if options.as_json else [row | {"at": when(row["at"])} for row in rows]
    print_rows(options.as_json, shown, columns, "No changes.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, plants, ports, paths and case ids.

    \b
    Examples:
      eval "$(recloser completion bash)"
      recloser completion fish | source
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "recloser", "_RECLOSER_COMPLETE", f"{shell}_source")


COMMANDS = status, tree, alerts, audit, completion
