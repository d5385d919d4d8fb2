"""The keys that a route has beside its steps, such as its intake key and its schedule."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime
from difflib import get_close_matches
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from ..expressions.expression import Expression
from ..model.cron import Cron
from ..model.values import Json
from ..route import CronKeys, RouteKeys, Schedule
from ..settings.conf_errors import Mistakes, unknown
from .reader import Node

AT_INTAKE = ("key", "serial_key", "validator", "schedule", "priority", "tier", "path")
AT_END = ("decision", "summary", "alert")


def compiled_keys(
    names: tuple[str, ...], keys: RouteKeys, parts: dict[str, Node], tiers: Collection[str] | None, mistakes: Mistakes
) -> dict[str, Json]:
    """What the file declares beside its steps, compiled."""
    intake = parts["intake"].mapping() if "intake" in parts else {}
    given = {key: node for key, node in (parts | intake).items() if node.value is not None}
    defaults = {"tier": keys.tier, "priority": 0}
    extras: dict[str, Json] = {}
    for key in names:
        with mistakes.noting():
            extras[key] = _compiled_key(key, given[key], tiers) if key in given else defaults.get(key)
    return extras


def _compiled_key(key: str, node: Node, tiers: Collection[str] | None) -> Any:
    if isinstance(node.value, Expression):
        return node.value
    if key == "validator":
        return node.function()
    if key == "schedule":
        return _cron(node) if isinstance(node.value, dict) else _own_schedule(node)
    if key == "priority":
        return node.number(least=-1000)
    if key == "path":
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", path := node.text().strip("/")):
            raise node.refuse("must be one lower-case word")
        return path
    if key == "tier" and re.fullmatch(r"[\w-]+", tier := node.text()):
        if tiers is not None and tier not in tiers:
            raise node.refuse(unknown("tier", tier, tiers))
        return tier
    return node.expression()


def _own_schedule(node: Node) -> Schedule:
    if isinstance(node.value, str) and (" " in node.value.strip() or node.value.startswith("@")):
        raise node.refuse(f'a cron line goes in a mapping: schedule: {{cron: "{node.value}"}}')
    return Schedule(node.function())


def _cron(node: Node) -> Schedule:
    keys = node.typed(CronKeys)
    zones = {name.lower(): name for name in available_timezones()} if keys.time_zone != "UTC" else {"utc": "UTC"}
    if keys.time_zone.lower() not in zones:
        nearest = get_close_matches(keys.time_zone, zones.values(), n=1, cutoff=0.5) or ["Europe/Berlin"]
        raise node.mapping()["time_zone"].refuse(
            f"unknown time zone `{keys.time_zone}`; write one such as {nearest[0]}"
        )
    cron = Cron(keys.cron, ZoneInfo(zones[keys.time_zone.lower()]))
    try:
        cron.check()
    except ValueError as error:
        raise node.mapping()["cron"].refuse(str(error)) from None

    def next_run(_: Mapping[str, Json], after: datetime) -> tuple[datetime, Json] | None:
        time = cron.after(after)
        return (time, {"scheduled_at": time.astimezone(cron.zone).isoformat()}) if time else None

    return Schedule(next_run, keys)
