"""Cases for the terminal: as rows, or one with its timeline and its bodies."""

from collections.abc import Iterator
from typing import Any

import click

from recloser.actors.model.values import encode

from .options import Common
from .output import age, coloured, duration, print_table, text_of, when

BAR_WIDTH = 18
_HEADINGS = "case", "plant", "route", "key", "age", "state", "why"


def print_cases(cases: list[Any]) -> None:
    print_table(_HEADINGS, map(_cells, cases), squeeze_last=True)


def print_case(options: Common, case: Any) -> None:
    case_id = case["case_id"]
    click.echo(f"{click.style(case_id, bold=True)}  {coloured(_state(case))}\n{text_of(case['why'])}.\n")
    click.echo("".join(f"{name:12}{text_of(value)}\n" for name, value in _facts(case).items() if value))
    headings = "at", "path", "step", "what", "result", "took", "timeline", "detail"
    print_table(headings, _timeline_rows(case["timeline"]), squeeze_last=True)
    if case["truncated"]:
        click.echo("Only part of the journal is shown.")
    if case["children"]:
        click.echo(f"\nIt has queued {case['child_count']:,} case(s):")
        print_cases(case["children"])
    if "bodies" in case:
        click.echo("\n".join(_body_lines(case, case["bodies"])))
    if case["redrivable"] and not case["shadowed"]:
        command = options.spelled(f"recloser cases redrive {case_id}")
        click.echo(f"\nOnce the cause is fixed: {click.style(command, 'cyan')}")
    if case["unsettled"] and case["waiting"]:
        command = options.spelled(f"recloser cases resolve {case_id} --as sent|refused")
        click.echo(f"\nIf its receiver tells you what became of the side effect: {click.style(command, 'cyan')}")


def print_replay(found: Any) -> None:
    for name in ("recorded", "replayed"):
        ending = [(found[name] or {}).get(key) for key in ("state", "decision", "outcome", "reason", "degraded")]
        click.echo(f"{name:10}{'  '.join(map(text_of, filter(None, ending))) or 'unknown'}")
    verdicts = {True: "The outcome is the same.", False: "The outcome differs.", None: "The journal cannot tell."}
    click.echo("\n  ".join([f"\n{verdicts[found['same']]}", *map(text_of, found["differences"])]))


def _state(case: Any) -> str:
    return "parked" if case["parked"] else str(case["state"])


def _cells(case: Any) -> list[object]:
    why = filter(None, [case["decision"], case["reason"] or case["waiting"]])
    note = [*why, *case["degraded"], *["shadow"] * case["shadowed"]]
    return [
        case["case_id"],
        case["plant_id"],
        case["route"],
        case["label"],
        age(case["created_at"]),
        _state(case),
        note,
    ]


def _facts(case: Any) -> dict[str, Any]:
    return {
        "plant": case["plant_id"],
        "route": case["route"],
        "key": case["label"],
        "accepted": when(case["created_at"]),
        "correlation": case["correlation_id"] != case["case_id"] and case["correlation_id"],
        **{name: case[name] for name in ("decision", "summary", "degraded", "conflicts")},
        "parent": case["parent"] and case["parent"]["case_id"],
    }


def _timeline_rows(events: list[Any]) -> Iterator[list[object]]:
    ms_a_cell = max([1, *(event["start_ms"] + event["took_ms"] for event in events)]) / (BAR_WIDTH - 1)
    for event in events:
        mark = {"attempt": "█", "wait": "░"}.get(event["kind"])
        bar = " " * int(event["start_ms"] / ms_a_cell) + (mark or "|") * max(1, round(event["took_ms"] / ms_a_cell))
        took = mark and duration(event["took_ms"])
        at = f"+{duration(event['start_ms'])}"
        detail = event["detail"] or event["usage"]
        if event["breaker"] not in (None, "closed"):
            detail = f"breaker {event['breaker']}; {detail}"
        yield [
            at,
            event["path"],
            event["step"][-1:] or event["port"],
            event["what"],
            event["result"],
            took,
            bar,
            detail,
        ]


def _body_lines(case: Any, bodies: Any) -> Iterator[str]:
    def line(name: str, value: Any) -> str:
        return f"  {name:10}{text_of(encode(value).decode())}"

    yield "\n" + line("input", bodies["input"]).lstrip()
    for call in bodies["calls"]:
        about = [" > ".join(call["step"]), call["attempt"] and f"{call['port']} #{call['attempt']}", call["error"]]
        yield "\n" + click.style(text_of(list(filter(None, about)) or call["port"]), bold=True)
        request = call["request"]
        yield line("sent", request["body"]) if request else "  The request could not be rebuilt."
        if request and request["with"]:
            yield line("with", request["with"])
        yield line("answered", call["reply"]) if call["result"] else "  It has had no answer yet."
    for signal in bodies["signals"]:
        yield f"\nsignal {text_of(signal['name'])}\n{line('body', signal['body'])}"
    if bodies["truncated"]:
        yield "\nOnly some of the calls are shown."
    if case["state"] == "terminal":
        yield "\n" + line("result", bodies["result"]).lstrip()
