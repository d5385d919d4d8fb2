"""Prometheus text. Every label's values come from the conf or from a fixed list, never from a case's data."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from recloser.actors.model import latency
from recloser.actors.model.cases import STATES
from recloser.actors.model.values import Json

UNITS_PER_PORT = 8
"""A port's own code names the units of its usage, so their number is capped."""


class Family(NamedTuple):
    type: str
    labels: tuple[str, ...]
    help: str


FAMILIES = {
    "cases": Family("gauge", ("plant", "state"), "Cases in the store, by state."),
    "cases_parked": Family("gauge", ("plant",), "Cases that wait for an operator."),
    "queue_bytes": Family("gauge", ("plant",), "The size of the inputs of unfinished cases."),
    "queue_age_seconds": Family("gauge", ("plant",), "The age of the next case to run."),
    "plant_paused": Family("gauge", ("plant",), "1 while the plant is paused."),
    "store_down": Family("gauge", ("plant",), "1 while the plant's shard cannot be written."),
    "breaker_state": Family("gauge", ("plant", "port"), "0 closed, 1 half open, 2 open."),
    "alerts_active": Family("gauge", ("plant", "kind"), "Active alerts. The node's own have no plant."),
    "process_up": Family("gauge", ("process",), "1 while the process answers."),
    "process_restarts": Family("counter", ("process",), "Restarts since the node started."),
    "cases_accepted": Family("counter", ("plant", "route"), "New cases."),
    "cases_duplicate": Family("counter", ("plant", "route"), "Submissions whose key was known."),
    "cases_finished": Family("counter", ("plant", "route", "state"), "Cases that reached a final state."),
    "signals": Family("counter", ("plant", "route"), "Signals stored for cases."),
    "case_seconds": Family("counter", ("plant", "route"), "Time from acceptance to a final state, summed."),
    "case_duration_seconds": Family("histogram", ("plant", "route"), "Time from acceptance to a final state."),
    "port_call_duration_seconds": Family("histogram", ("plant", "port"), "Time in an attempt that reached a port."),
    "port_calls": Family("counter", ("plant", "port", "result"), "Attempts that reached a port."),
    "port_call_seconds": Family("counter", ("plant", "port"), "Time in those attempts, summed."),
    "port_rejections": Family("counter", ("plant", "port", "code"), "Attempts that the breaker turned away."),
    "port_usage": Family("counter", ("plant", "port", "unit"), "What ports report having used, such as tokens."),
    "port_deaths": Family("counter", ("plant", "port"), "Deaths of an isolated port's processes."),
    "cache_reads": Family("counter", ("plant", "result"), "Reads of the cache: hit, miss, shared or stale."),
}
_FROM_TALLY = {
    "accepted": "cases_accepted",
    "duplicates": "cases_duplicate",
    "finished": "cases_finished",
    "signals": "signals",
    "case_ms": "case_seconds",
    "calls": "port_calls",
    "call_ms": "port_call_seconds",
    "rejections": "port_rejections",
    "usage": "port_usage",
    "port_deaths": "port_deaths",
    "cache": "cache_reads",
}
_HISTOGRAMS = {
    "case_took": ("case_duration_seconds", "case_ms"),
    "call_took": ("port_call_duration_seconds", "call_ms"),
}
"""For the tally of a histogram's buckets, its family and the tally of its sum."""
_PHASES = "closed", "half_open", "open"

Sample = tuple[str, tuple[str, ...], float]


def text_of(processes: list[Json], plants: list[Json], alerts: list[Json]) -> bytes:
    return generate_latest(_Snapshot(processes, plants, alerts))


class _Snapshot(Collector):
    def __init__(self, processes: list[Json], plants: list[Json], alerts: list[Json]) -> None:
        self._processes = processes
        self._plants = plants
        self._alerts = alerts

    def collect(self) -> Iterator[Metric]:
        found = {name: Metric(f"recloser_{name}", family.help, family.type) for name, family in FAMILIES.items()}
        for name, labels, value in self._samples():
            family = FAMILIES[name]
            metric = found[name]
            suffix = "_total" if family.type == "counter" else ""
            metric.add_sample(metric.name + suffix, dict(zip(family.labels, labels, strict=True)), value)
        for plant in self._plants:
            _add_histograms(found, plant)
        return iter(found.values())

    def _samples(self) -> Iterator[Sample]:
        for row in self._processes:
            yield "process_up", (row["path"],), row["state"] == "running"
            yield "process_restarts", (row["path"],), row["restarts"]
        yield from _alert_samples("", self._alerts)
        for plant in self._plants:
            yield from _gauges(plant)
            yield from _alert_samples(plant["plant_id"], plant["alerts"])
            yield from _counters(plant)


def _add_histograms(metrics: dict[str, Metric], plant: Json) -> None:
    tally = {tuple(labels): value for *labels, value in plant["tally"]}
    for counted, subject in dict.fromkeys(labels[:2] for labels in tally if labels[0] in _HISTOGRAMS):
        name, summed = _HISTOGRAMS[counted]
        metric = metrics[name]
        labels = dict(zip(FAMILIES[name].labels, (plant["plant_id"], subject), strict=True))
        count = 0
        for bucket in latency.BUCKETS:
            count += tally.get((counted, subject, bucket), 0)
            metric.add_sample(f"{metric.name}_bucket", labels | {"le": bucket}, count)
        metric.add_sample(f"{metric.name}_count", labels, count)
        metric.add_sample(f"{metric.name}_sum", labels, tally[summed, subject] / 1000)


def _alert_samples(plant_id: str, alerts: list[Json]) -> Iterator[Sample]:
    for kind, count in Counter(alert["kind"] for alert in alerts if alert["active"]).items():
        yield "alerts_active", (plant_id, kind), count


def _gauges(plant: Json) -> Iterator[Sample]:
    own = (plant["plant_id"],)
    counts = plant["counts"]
    for state in STATES:
        yield "cases", (*own, state), counts.get(state, 0)
    yield "cases_parked", own, counts.get("parked", 0)
    yield "queue_bytes", own, counts.get("open_bytes", 0)
    yield "queue_age_seconds", own, plant["queue_age_ms"] / 1000
    yield "plant_paused", own, plant["paused"]
    yield "store_down", own, plant["store_down"]
    tripped = {breaker["port"]: breaker["state"] for breaker in plant["breakers"]}
    for port in plant["ports"]:
        yield "breaker_state", (*own, port), _PHASES.index(tripped.get(port, "closed"))


def _counters(plant: Json) -> Iterator[Sample]:
    units: Counter[str] = Counter()
    for counted, *labels, value in plant["tally"]:
        units[labels[0]] += counted == "usage"
        if counted in _FROM_TALLY and (counted != "usage" or units[labels[0]] <= UNITS_PER_PORT):
            yield _FROM_TALLY[counted], (plant["plant_id"], *labels), value / 1000 if counted.endswith("_ms") else value
