"""What is wrong with a node, the gravest first, and the command that fixes each thing."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from recloser.actors.model.values import Json

BACKLOG_MS = 60_000
PLANTS = "<plants>"
"""Stands in a command for the plants that share the problem."""
NAMED_PLANTS = 10
_REFUSAL = re.compile(r"http_4(?!01|07|08|25|29)\d\d")
_GRAVITY = (
    "stopped",
    "process_down",
    "node_away",
    "not_joined",
    "custody",
    "store_down",
    "shard_damaged",
    "plant_held",
    "held_down",
    "parked",
    "breaker_open",
    "effect_waiting",
    "outage_waiting",
    "over_budget",
    "paused",
    "case_failed",
    "outage",
    "backlog",
)
_FLEET_ADVICE = {
    "database_down": "Start PostgreSQL, or fix the link to it. The node then resumes by itself. To see that it has",
    "node_away": "Start that node, or fix its link. It rejoins by itself. To see where the plants are",
    "conf_differs": "Give every node the same conf, and reload each. To see which differ",
    "plant_awaited": "Start that node on its data folder, with --fleet. To see who has joined",
}


class _Sign(NamedTuple):
    """One thing that is wrong in one plant. Those that read alike make one problem."""

    kind: str
    subject: str
    what: str
    advice: str
    command: str
    cases: int = 0
    case_id: str | None = None
    filters_by_plant: bool = False


def status(processes: list[Json], plants: list[Json], node_alerts: list[Json]) -> dict[str, Json]:
    """With no processes, the node is stopped."""
    groups: dict[tuple[str, ...], list[tuple[str | None, _Sign]]] = {}
    signs: list[tuple[str | None, _Sign]] = [(None, sign) for sign in _node_signs(processes, node_alerts)]
    signs += [(plant["plant_id"], sign) for plant in plants for sign in _plant_signs(plant)]
    for plant_id, sign in signs:
        groups.setdefault((sign.kind, sign.subject, sign.what, sign.command), []).append((plant_id, sign))
    commands = Counter(key[-1] for key in groups)
    problems = [_problem(group, commands[key[-1]] > 1) for key, group in groups.items()]
    problems.sort(key=lambda p: (*_GRAVITY, p["kind"]).index(p["kind"]))
    counts: Counter[str] = Counter()
    for plant in plants:
        counts.update(plant["counts"])
    return {
        "running": bool(processes),
        "problems": problems,
        "counts": counts,
        "processes": processes,
        "plants": plants,
    }


def _problem(group: list[tuple[str | None, _Sign]], shares_command: bool) -> dict[str, Json]:
    plants = [plant_id for plant_id, _ in group if plant_id]
    sign = group[0][1]
    is_narrowed = sign.filters_by_plant and (shares_command or len(plants) <= NAMED_PLANTS)
    only = "".join(f" --plant {plant_id}" for plant_id in plants) if is_narrowed else ""
    command = sign.command if sign.filters_by_plant else sign.command.replace(PLANTS, ",".join(plants), 1)
    return {
        "kind": sign.kind,
        "plants": plants,
        "subject": sign.subject,
        "what": sign.what,
        "cases": sum(each.cases for _, each in group),
        "case_id": sign.case_id,
        "advice": sign.advice,
        "command": f"recloser {command}{only}",
    }


def _node_signs(processes: list[Json], alerts: list[Json]) -> Iterator[_Sign]:
    if not processes:
        yield _Sign("stopped", "", "the node is not running", "Start it, with its --conf", "serve")
    for row in processes:
        if row["state"] != "running":
            what = f"{row['path']} is {row['state']}, after {row['restarts']} restart(s)"
            if row["kind"] != "gateway":
                what += "; its plants are not shown"
            advice = "The log says why. It restarts by itself, or now with"
            yield _Sign("process_down", row["path"], what, advice, f"restart {row['path']}")
    paths = {row["path"] for row in processes}
    for alert in alerts:  # the plants and the processes tell of the rest themselves
        if alert["active"] and alert["kind"] != "store_down" and f"node/{alert['subject']}" not in paths:
            advice = _FLEET_ADVICE.get(kind := alert["kind"], "")
            yield _Sign(kind, alert["subject"], alert["message"], advice, "nodes") if advice else _to_dismiss(alert)


def _plant_signs(plant: Json) -> Iterator[_Sign]:
    counts = plant["counts"]
    alerts = {(alert["kind"], alert["subject"]): alert for alert in plant["alerts"]}
    if plant["store_down"]:
        what = "the store cannot be written, so nothing is accepted or sent"
        advice = "Free some disk space, or raise store.map_bytes and reload if the disk has room. Or delete old cases"
        yield _Sign("store_down", "", what, advice, "prune --older-than 30d")
    if plant["paused"]:
        yield _Sign("paused", "", "paused", "To go on", f"plants resume {PLANTS}", counts.get("open", 0))
    elif plant["queue_age_ms"] > BACKLOG_MS and "path" in plant:
        what = f"the next queued case has waited for more than {BACKLOG_MS // 1000} s"
        advice = "Raise max_concurrent_cases, or see what holds the slots"
        yield _Sign("backlog", "", what, advice, "cases list --state running", counts.get("queued", 0), None, True)
    if parked := counts.get("parked"):
        yield _parked(parked, [alert for alert in plant["alerts"] if alert["kind"] == "parked"])
    for breaker in plant["breakers"]:
        yield _tripped(breaker, alerts.get(("breaker_open", breaker["port"])))
    for alert in alerts.values():
        if alert["kind"] not in ("parked", "breaker_open"):
            yield _alerted(plant, alert)


def _parked(count: int, alerts: list[Json]) -> _Sign:
    alert = max(alerts, key=lambda alert: alert["last_at"], default={"subject": "", "message": "cases are parked"})
    advice = "Correct the conf and reload, or settle a side effect with `cases resolve`. If the cause is gone"
    command = "cases redrive --state parked"
    if alert.get("redrivable") is False:
        advice = "Correct the cause and reload, or cancel the cases. To see them"
        command = "cases list --state parked"
    return _Sign("parked", alert["subject"], alert["message"], advice, command, count, alert.get("case_id"), True)


def _tripped(breaker: Json, alert: Json) -> _Sign:
    port = breaker["port"]
    command = f"breakers reset {PLANTS} {port}"
    if breaker["held"]:
        return _Sign("breaker_open", f"{port} held", f"an operator holds port {port} open", "To close it", command)
    what = alert["message"] if alert else f"the breaker of port {port} is open"
    return _Sign("breaker_open", port, what, "It closes when a probe succeeds. If the service is back", command)


def _alerted(plant: Json, alert: Json) -> _Sign:
    kind = alert["kind"]
    subject = alert["subject"]
    if alert.get("redrivable") is False:
        return _to_dismiss(alert)._replace(case_id=alert["case_id"])
    if kind == "case_failed":
        route, _, reason = subject.partition(" ") if " " in subject else ("", "", subject)
        advice = "Dismiss it with `alerts --clear`, or once the cause is fixed"
        verb = "redrive"
        if reason == "http_402":
            advice = "The service declined a payment, or its credit is spent. A route can catch a decline. To see them"
            verb = "list"
        elif _REFUSAL.fullmatch(reason):
            advice = "The service is up, and refused these requests; `cases show --bodies` has its reply. To try again"
        command = shlex.join(["cases", verb, *(["--route", route] if route else []), "--reason", reason])
    elif kind == "outage":
        advice = "They run again when the port next answers. To do that now"
        command = "cases redrive --outage"
    elif kind == "outage_waiting":
        advice = "They go on when the port is back. To see them"
        command = "cases list --state retry_wait"
    elif kind == "over_budget":
        advice = "They go on then, or once the port's `budget` is raised. To see the cases"
        command = "cases list"
    elif kind == "plant_held":
        return _Sign(kind, plant["plant_id"], alert["message"], "Correct its file, and then", "reload")
    elif kind == "effect_waiting":
        advice = "It is retried with the same key. To see what waits"
        command = "cases list --state terminalizing"
    elif kind == "held_down" and "path" in plant:
        advice = "The log says why. It restarts by itself, or now with"
        return _Sign(kind, subject, alert["message"], advice, f"restart {plant['path']}/{subject}")
    else:
        return _to_dismiss(alert)
    return _Sign(kind, subject, alert["message"], advice, command, 0, alert["case_id"], True)


def _to_dismiss(alert: Json) -> _Sign:
    advice = "Once it is dealt with"
    command = f"alerts --clear --kind {alert['kind']}"
    if alert["kind"] == "shard_damaged":
        advice = "Restore a backup into a new folder. To check the other files"
        command = "verify"
    return _Sign(alert["kind"], alert["subject"], alert["message"], advice, command)
