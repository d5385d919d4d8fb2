"""A drill's results, as a table or as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from .output import print_table, text_of

if TYPE_CHECKING:
    from ..rehearsal.drill import Scenario


def print_report(route: str, scenarios: list["Scenario"]) -> None:
    click.echo(f"Route {route}, {len(scenarios[0].trials)} input(s). Each outage lists the cases that it touches.\n")
    headings = "down", "cases", "result", "reason", "marks", "after recovery"
    print_table(headings, [row for scenario in scenarios for row in _rows(scenario, scenarios[0])])
    click.echo()
    for scenario in scenarios:
        for word, colour, notes in (("Broken", "red", scenario.broken), ("Warning", "yellow", scenario.warnings)):
            if notes:
                more = f" (and {len(notes) - 1} more)" * (len(notes) > 1)
                lead = click.style(f"{word}, with {'+'.join(scenario.down) or 'nothing'} down:", colour, bold=True)
                click.echo(f"{lead} {text_of(notes[0])}{more}")
    if not any(scenario.broken for scenario in scenarios):
        click.secho(f"Every promise held, through {len(scenarios) - 1} outage(s) with a crash in each.", fg="green")


def as_json(scenario: "Scenario", healthy: "Scenario") -> dict[str, Any]:
    usual = {trial.name: _ending(trial.during) for trial in healthy.trials}
    cases = [
        {"input": trial.name, **_ending(trial.during), "sent": len(trial.sent), "after": _ending(trial.after)}
        | {"affected": trial.met_outage or _ending(trial.during) != usual.get(trial.name)}
        for trial in scenario.trials
    ]
    return {"down": scenario.down, "cases": cases, "broken": scenario.broken, "warnings": scenario.warnings}


def _rows(scenario: "Scenario", healthy: "Scenario") -> Iterator[list[object]]:
    """Only what the outage touched, with the cases that it touched alike in one row."""
    usual = {trial.name: trial.during for trial in healthy.trials if scenario.down}
    groups: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for trial in scenario.trials:
        case = trial.during
        before = usual.get(trial.name)
        if before is None:
            groups[_result(case), case["reason"] or "", ", ".join(case["degraded"])][""] += 1
        elif trial.met_outage or _ending(case) != _ending(before):
            marks = ", ".join(mark for mark in case["degraded"] if mark not in before["degraded"])
            if (_result(case), case["reason"]) == (_result(before), before["reason"]):
                groups["goes on", "", marks][""] += 1
            else:
                after = "as usual" if _ending(trial.after) == _ending(before) else _result(trial.after)
                groups[_result(case), case["reason"] or "", marks][after] += 1
    ordered = sorted(groups.items(), key=lambda group: -group[1].total())
    rows = [[afters.total(), *cells, _counted(afters)] for cells, afters in ordered] or [[0, "not called", "", "", ""]]
    for index, row in enumerate(rows):
        yield ["" if index else "+".join(scenario.down) or "(none)", *row]


def _ending(case: Any) -> dict[str, Any]:
    return {name: case[name] for name in ("state", "outcome", "decision", "reason", "degraded")}


def _result(ending: Any) -> str:
    return str((ending["decision"] or ending["outcome"]) if ending["state"] == "terminal" else ending["state"])


def _counted(results: Counter[str]) -> list[str]:
    return [f"{count} {result}" if len(results) > 1 else result for result, count in results.most_common()]
