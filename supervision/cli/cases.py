"""`cases`: list, show, cancel, redrive, resolve, signal and replay."""

import sys
from itertools import islice
from typing import Any
from urllib.parse import quote

import click

from .case_changes import change_cases
from .case_filters import PAGE, filter_options, id_argument, matching
from .case_output import print_case, print_cases, print_replay
from .options import Common, common, plants_option
from .output import print_json

_OPEN = "queued", "running", "waiting", "retry_wait", "terminalizing"


@click.group()
def cases() -> None:
    """List, explain, cancel, redrive, resolve or replay cases.

    \b
    Examples:
      recloser cases list --state failed_infra --plant acme
      recloser cases list --key A-2500
      recloser cases show ID --bodies
      recloser cases redrive --reason http_503 --why "provider is back"
      recloser cases replay ID --conf proposed/
    """


@cases.command("list")
@filter_options
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="0 lists them all.")
@common(remote=True)
def list_cases(options: Common, limit: int, **filters: Any) -> None:
    """List cases, the newest first."""
    found = matching(options.reader(), min(limit + 1, PAGE) if limit else PAGE, **filters)
    rows = list(islice(found, limit + 1 if limit else None))
    shown = rows[: limit or None]
    if options.as_json:
        print_json(shown)
    elif shown:
        print_cases(shown)
    else:
        click.echo("No cases.")
    if len(rows) > len(shown):
        click.echo(f"These are the newest {limit:,}. There are more: raise --limit, or give 0 for all.", err=True)


@cases.command()
@id_argument("case_id", "ID")
@click.option("--bodies", is_flag=True, help="Add the input, what each port was sent and answered, and the result.")
@plants_option
@common(remote=True)
def show(options: Common, case_id: str, bodies: bool, plants: tuple[str, ...]) -> None:
    """Say why a case is where it is, and draw its steps, attempts and waits on a timeline."""
    node = options.reader()
    case = node.case(case_id, plants)
    if bodies:
        case["bodies"] = node.bodies(case["plant_id"], case["case_id"])
    if options.as_json:
        return print_json(case)
    return print_case(options, case)


@cases.command()
@id_argument("case_ids", "[ID]...", -1)
@filter_options
@click.option("--force", is_flag=True, help="Cancel a terminalizing case too. Its side effect is given up.")
@click.option("--skip-undo", is_flag=True, help="Run no `undo` and no `finally`, as after a restore.")
@common(remote=True, audited=True)
def cancel(options: Common, case_ids: tuple[str, ...], force: bool, skip_undo: bool, **filters: Any) -> None:
    """Cancel the named cases, or every unfinished case that matches the filters.

    \b
    Examples:
      recloser cases cancel ID --why "sent by mistake"
      recloser cases cancel --plant acme --state queued
    """
    change_cases(
        options, "cancel", case_ids, filters, lambda case: case["state"] in _OPEN, force=force, skip_undo=skip_undo
    )


@cases.command()
@id_argument("case_ids", "[ID]...", -1)
@filter_options
@click.option("--force", is_flag=True, help="Even if a catch has committed something because of the failure.")
@click.option("--rest", is_flag=True, help="Leave the branches in which a catch has committed something.")
@common(remote=True, audited=True)
def redrive(options: Common, case_ids: tuple[str, ...], force: bool, rest: bool, **filters: Any) -> None:
    """Run again the named cases, or each match that failed, timed out, parked, ran in shadow or met an outage.

    \b
    Examples:
      recloser cases redrive ID
      recloser cases redrive --plant acme --state parked --why "token renewed"
    """
    change_cases(options, "redrive", case_ids, filters, _is_worth_trying, force=force, rest=rest)


def _is_worth_trying(case: Any) -> bool:
    """A failed case is tried even if it will be refused, so that the operator hears why it is left."""
    return case["redrivable"] or case["state"] in ("failed_infra", "timed_out")


@cases.command()
@id_argument("case_id", "ID")
@click.option("--as", "verdict", type=click.Choice(["sent", "refused"]), required=True, help="What became of it.")
@click.option("--step", metavar="STEP", help="Which side effect, or `all`, if the case has several.")
@plants_option
@common(remote=True, audited=True)
def resolve(options: Common, case_id: str, verdict: str, step: str | None, plants: tuple[str, ...]) -> None:
    """Settle a side effect that is parked or waiting, once you know from its receiver what became of it.

    With `sent` its step completes. With `refused` its step fails, so catches run.

    \b
    Example:
      recloser cases resolve ID --as refused --why "the carrier has no such parcel"
    """
    node = options.client()
    plant_id = node.case(case_id, plants)["plant_id"]
    order = options.order(**{"as": verdict, "step": step})
    options.say(node.post("plants", plant_id, "cases", case_id, "resolve", order=order), f"Resolved as {verdict}.")


@cases.command()
@id_argument("case_id", "ID")
@click.argument("name")
@click.argument("body", metavar="[JSON]", default="null")
@click.option("--idempotency-key", metavar="KEY", help="With the same key, a second command sends nothing.")
@plants_option
@common(remote=True, audited=True)
def signal(
    options: Common, case_id: str, name: str, body: str, idempotency_key: str | None, plants: tuple[str, ...]
) -> None:
    """Send a case a signal. It is kept until the case waits for it. JSON may be `-`, for standard input.

    \b
    Example:
      recloser cases signal ID approval '{"by": "ops"}'
    """
    node = options.client()
    plant_id = plants[0] if len(plants) == 1 else node.case(case_id, plants)["plant_id"]
    data = sys.stdin.buffer.read() if body == "-" else body.encode(errors="replace")
    headers = {"Idempotency-Key": quote(idempotency_key)} if idempotency_key else {}
    path = "plants", plant_id, "cases", case_id, "signals", name
    receipt = node.request("POST", path, {"why": options.why}, data, headers)
    options.say(receipt, "It had been sent already." if receipt["duplicate"] else "Sent.")


@cases.command()
@id_argument("case_id", "ID")
@common(remote=True)
def replay(options: Common, case_id: str) -> None:
    """Run a case's route again over its journal. No port is called, and nothing is changed.

    With --conf, that conf's route and plant settings are used, and the differences are listed.

    \b
    Examples:
      recloser cases replay ID
      recloser cases replay ID --conf proposed/
    """
    from .replay_conf import replayed

    node = options.reader()
    case = node.case(case_id)
    recording = node.recording(case["plant_id"], case["case_id"])
    found = replayed(options, recording)
    if options.as_json:
        print_json(found)
    else:
        print_replay(found)
    sys.exit(found["same"] is False and not options.conf)


COMMANDS = (cases,)
