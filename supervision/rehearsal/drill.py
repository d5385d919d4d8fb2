"""An outage drill: a route's inputs on the real runtime, with some ports down, then a crash, then the ports back."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from attrs import Factory, define, evolve, frozen

from recloser.actors.model.calls import Call, Result, ok, retryable
from recloser.actors.model.cases import FINAL
from recloser.actors.model.errors import Refusal
from recloser.actors.model.values import Json, encode
from recloser.actors.plant import PortSpec

from ..conf.model import Conf
from .rehearsal import Rehearsal

OUTAGE_CODE = "connect"
"""What a port that is down answers, as an HTTP port does when its service refuses connections."""
OUTAGE_S = 120
"""How long, on the fake clock, a case that waits is watched before the next is sent."""
PROBE_EVERY_MS = 3_600_000
_ALERTS = {
    "terminalizing": "effect_waiting",
    "retry_wait": "outage_waiting",
    "failed_infra": "case_failed",
    "timed_out": "case_failed",
}


class Input(NamedTuple):
    name: str
    plant_id: str
    body: Json
    signals: Sequence[tuple[str, Json]] = ()
    """Sent as soon as its case is accepted."""


@define
class Trial:
    """One input under one outage."""

    name: str
    during: Json
    after: Json = None
    alerted: bool = False
    answered: Counter[str] = Factory(Counter)
    """Calls to the ports that were up."""
    met_outage: bool = False
    sent: list[tuple[str, bytes]] = Factory(list)
    """The port and the bytes of each side effect that was delivered while the outage lasted."""


@frozen
class Scenario:
    down: tuple[str, ...]
    trials: list[Trial]
    refused: dict[str, str]
    broken: list[str]
    """The promises that were broken, and how."""
    warnings: list[str]


class _Receiver:
    """Stands in for every side effect's service."""

    def __init__(self) -> None:
        self.bodies: dict[tuple[str, str, str], set[bytes]] = defaultdict(set)
        self.accepted: dict[tuple[str, str, str], list[Call]] = defaultdict(list)

    def take(self, port: str, is_up: bool, call: Call) -> Result:
        key = call.plant_id, port, call.idempotency_key
        self.bodies[key].add(call.payload)
        if not is_up:
            return _refuse(call)
        self.accepted[key].append(call)
        return ok(call.body)

    def broken(self) -> Iterator[str]:
        for (_, port, key), bodies in self.bodies.items():
            if len(bodies) > 1:
                yield f"a side effect has one body: {port} was sent {len(bodies)} under the key {key}"
        for (_, port, key), calls in self.accepted.items():
            if len(calls) > 1:
                yield f"a recorded side effect is never sent again: {port} accepted {key} {len(calls)} times"


def drill(
    conf: Conf, route: str, inputs: Sequence[Input], outages: Sequence[tuple[str, ...]], warm: bool
) -> Iterator[Scenario]:
    """The first scenario has every port up. With `warm`, each plant's first input runs before the outage begins."""
    early = list({given.plant_id: given for given in reversed(inputs)}.values()) if warm else []
    plants = {given.plant_id: conf.plants[given.plant_id] for given in inputs}
    live = {name: evolve(plant, options=evolve(plant.options, mode="live")) for name, plant in plants.items()}
    conf = evolve(conf, plants=live)
    inputs = [given for given in inputs if given not in early]
    yield (healthy := _scenario(conf, route, early, inputs, ()))
    by_name = {trial.name: trial for trial in healthy.trials}
    for down in outages:
        scenario = _scenario(conf, route, early, inputs, down)
        for trial in scenario.trials:
            if trial.name in by_name and _hides_failure(trial, by_name[trial.name]):
                _note_hidden(scenario, trial, by_name[trial.name])
        yield scenario


def _scenario(conf: Conf, route: str, early: list[Input], inputs: Sequence[Input], down: tuple[str, ...]) -> Scenario:
    scenario = Scenario(down, [], {}, [], [])
    receiver = _Receiver()
    with Rehearsal(_seldom_probed(conf, down), _stand_ins(conf, receiver, ())) as node:
        for given in early:
            with suppress(Refusal):
                node.run(route, given.body, plant=given.plant_id)
        node.advance(OUTAGE_S * 1000 if early else 0)
        node.ports = _stand_ins(conf, receiver, down)
        for given in inputs:
            try:
                case = node.submit(route, given.body, plant=given.plant_id)
            except Refusal as refusal:
                scenario.refused[given.name] = str(refusal)
                continue
            if not case["duplicate"]:
                for name, body in given.signals:
                    with suppress(Refusal):  # the case has ended already
                        node.signal(case, name, body)
                scenario.trials.append(Trial(given.name, node.wait_through_sleeps(case, OUTAGE_S)))
                _close_breakers(node, [given.plant_id], down)  # so that each input meets the outage itself
        _observe(node, scenario)
        node.crash()
        node.ports = _stand_ins(conf, receiver, ())
        _close_breakers(node, list(conf.plants), down)
        for trial in scenario.trials:
            trial.after = _recovered(node, trial.during)
    scenario.broken.extend([*receiver.broken(), *(flaw for trial in scenario.trials for flaw in _flaws(trial))])
    for trial in scenario.trials:
        if trial.after["state"] == "waiting" and not down:
            scenario.warnings.append(
                f"{trial.name} was drilled only up to a wait ({trial.after['waiting']}); use --signal"
            )
    return scenario


def _seldom_probed(conf: Conf, down: tuple[str, ...]) -> Conf:
    """While one case sleeps for days, the others would try a port that is down every few seconds."""

    def changed(spec: PortSpec) -> PortSpec:
        breaker = evolve(spec.policy.breaker, open_ms=PROBE_EVERY_MS)
        return evolve(spec, policy=evolve(spec.policy, breaker=breaker)) if spec.name in down else spec

    plants = {
        plant_id: evolve(plant, ports={name: changed(spec) for name, spec in plant.ports.items()})
        for plant_id, plant in conf.plants.items()
    }
    return evolve(conf, plants=plants)


def _refuse(call: Call) -> Result:
    return retryable(OUTAGE_CODE, "the drill has this port down", maybe_done=False)


def _stand_ins(conf: Conf, receiver: _Receiver, down: tuple[str, ...]) -> dict[str, Json]:
    """Every side effect in the conf is captured, since a route can enqueue a case for any other."""
    effects = {name for plant in conf.plants.values() for name, spec in plant.ports.items() if spec.side_effect}
    captured = {name: lambda call, name=name: receiver.take(name, name not in down, call) for name in effects}
    return dict.fromkeys(down, _refuse) | captured


def _close_breakers(node: Rehearsal, plants: list[str], ports: tuple[str, ...]) -> None:
    for plant_id in plants:
        for port in ports:
            node.ask("breaker_reset", plant_id, port=port)


def _observe(node: Rehearsal, scenario: Scenario) -> None:
    trials = {trial.during["case_id"]: trial for trial in scenario.trials}
    for made in node.calls:
        if trial := trials.get(made.call.case_id):
            if made.port in scenario.down:
                trial.met_outage = True
            elif made.call.side_effect:
                trial.sent.append((made.port, made.call.payload.replace(made.call.case_id.encode(), b"")))
            else:
                trial.answered[made.port] += 1
    kinds = {(alert["plant_id"], alert["kind"]) for plant in node.conf.plants for alert in node.ask("alerts", plant)}
    for trial in scenario.trials:
        case = trial.during
        trial.alerted = (case["plant_id"], _ALERTS.get(case["state"])) in kinds


def _recovered(node: Rehearsal, case: Json) -> Json:
    """The case once the ports are back, and an operator has redriven it if it needs that."""
    now = node.wait(case)
    if now["state"] != "terminal" or now["outcome"] == "stopped":
        with suppress(Refusal):  # it stopped on purpose, or has run again by itself
            node.ask("redrive", case["plant_id"], case_id=case["case_id"])
    return node.wait(case)


def _flaws(trial: Trial) -> Iterator[str]:
    during, after = trial.during, trial.after
    if after["state"] not in (*FINAL, "waiting"):
        yield f"every case ends: {trial.name} is still {after['state']} with its ports up ({after['waiting']})"
    if during["state"] == "terminal" and during["outcome"] == "completed" and after["body"] != during["body"]:
        yield f"accepted work is never lost: the result of {trial.name} changed in a crash"
    if during["state"] in _ALERTS and not trial.alerted:
        yield f"failure is never silent: {trial.name} is {during['state']}, with no alert"


def _hides_failure(trial: Trial, healthy: Trial) -> bool:
    """The case reports plain success, though a call failed and no other port answered in its place."""
    unmarked = set(trial.during["degraded"]) <= set(healthy.during["degraded"])
    return (
        trial.during["outcome"] == "completed"
        and unmarked
        and trial.met_outage
        and not trial.answered - healthy.answered
    )


def _note_hidden(scenario: Scenario, trial: Trial, healthy: Trial) -> None:
    advice = "add a `degrade` step to the catch, or let the case stop or fail"
    if invented := sorted({port for port, _ in set(trial.sent) - set(healthy.sent)} & {p for p, _ in healthy.sent}):
        scenario.broken.append(
            f"nothing is invented: {trial.name} sent {invented[0]} something else than it does with every port up, "
            f"and reports plain success; {advice}"
        )
    elif _result(trial) != _result(healthy):
        scenario.warnings.append(f"{trial.name} completes with another result and no mark; {advice}")


def _result(trial: Trial) -> bytes:
    return encode(trial.during["body"]).replace(trial.during["case_id"].encode(), b"")
