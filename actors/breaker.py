"""The breaker actor: the gate in front of one plant's port. It also holds calls that are over the port's limits."""

import asyncio
from collections import OrderedDict

from thespian.actors import ActorAddress

from recloser.actors import breaker_rules as rules
from recloser.actors.alerts import clear_alert, raise_alert
from recloser.actors.base import PlantActor
from recloser.actors.breaker_rules import Circuit, Event, Verdict
from recloser.actors.calls import Kind, Result, crashed, retryable
from recloser.actors.envelopes import Abandon, Answer, Ask, Attempt, Exited, Reconfigured, Recovered, store_down
from recloser.actors.plant import RUNNER, Plant, PortSpec
from recloser.actors.store import PlantStore
from recloser.actors.values import Json

BREAKER_OPEN = "breaker_open"
PAUSED = "plant_paused"
PORT_DOWN = "port_down"

_VERDICTS: dict[Kind, Verdict] = {
    "ok": "success",
    "retryable": "failure",
    "timeout": "failure",
    "non_retryable": "refusal",
}


class Breaker(PlantActor):
    def _starting(self) -> None:
        self._spec = self._plant.conf.ports[self._port]
        self._now_ms = self._plant.host.clock.now_ms
        self._target = f"port/{self._port}"
        self._waiting: OrderedDict[int, Attempt] = OrderedDict()
        self._flying: dict[int, tuple[int, ActorAddress, int]] = {}
        """For each admitted call: its epoch, the actor that has it, and when it left."""
        self._next_turn_s = 0.0
        self._pacing: asyncio.TimerHandle | None = None
        self._circuit = stored_circuit(self._plant.store, self._spec, self._now_ms())
        self._plant.circuits[self._port] = self._circuit

    def _receive_envelope(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Attempt:
            self._offer(message)
        elif type(message) is Answer:
            self._settle(message)
        elif type(message) is Abandon:
            self._abandon(message)
        elif type(message) is Exited:
            for call_id in [call_id for call_id, (_, port, _) in self._flying.items() if port is message.address]:
                self._settle(Answer(call_id, crashed("the port's actor exited")))
        elif type(message) is Reconfigured:
            self._reconfigure()
        elif type(message) is Ask:
            self._command(message)

    def _exiting(self) -> None:
        super()._exiting()
        self._waiting.clear()
        for call_id, (_, port, _) in self._flying.items():
            self._post(port, Abandon(call_id))

    def _offer(self, attempt: Attempt) -> None:
        if self._circuit.phase != "closed" and not self._may_probe():
            self._reject(attempt)
        elif not self._waiting and self._has_room():
            self._admit(attempt)
        else:
            self._waiting[attempt.id] = attempt

    def _may_probe(self) -> bool:
        circuit = rules.at(self._circuit, self._spec.policy.breaker, self._now_ms())
        return circuit.phase == "half_open" and not circuit.probing

    def _has_room(self) -> bool:
        policy, flying = self._spec.policy, len(self._flying)
        if flying >= policy.max_in_flight or (self._spec.isolated and flying >= policy.processes):
            return False
        if policy.rate_per_s is None:
            return True
        now_s = self._loop.time()
        if now_s >= self._next_turn_s - 0.002:  # the loop's timers are good to a millisecond
            self._next_turn_s = max(self._next_turn_s, now_s - 0.002) + 1 / policy.rate_per_s
            return True
        if self._pacing is None:
            self._pacing = self._loop.call_later(self._next_turn_s - now_s, self._turn_came)
        return False

    def _turn_came(self) -> None:
        self._pacing = None
        self._release()

    def _release(self) -> None:
        while self._waiting:
            if self._circuit.phase != "closed" and not self._may_probe():
                self._reject(self._waiting.popitem(last=False)[1])
            elif self._has_room():
                self._admit(self._waiting.popitem(last=False)[1])
            else:
                return

    def _admit(self, attempt: Attempt) -> None:
        plant = self._plant
        port = plant.addresses.get(self._target)
        if attempt.call.side_effect and (plant.paused or plant.store.down):
            self._turn_away(attempt, PAUSED, "the plant is paused")
        elif port is None:
            self._turn_away(attempt, PORT_DOWN, "the port's actor is waiting to be restarted")
        else:
            now_ms = self._now_ms()
            if self._circuit.phase != "closed":
                self._become(rules.admit(self._circuit, self._spec.policy.breaker, now_ms)[0])
            self._flying[attempt.id] = self._circuit.epoch, port, now_ms
            self._post(port, attempt)

    def _reject(self, attempt: Attempt) -> None:
        circuit, policy = self._circuit, self._spec.policy.breaker
        left_ms = circuit.until_ms - self._now_ms()
        why = "an operator holds the breaker open" if circuit.held else "the breaker is open"
        self._turn_away(attempt, BREAKER_OPEN, why, left_ms if left_ms > 0 else policy.open_ms)

    def _turn_away(self, attempt: Attempt, code: str, why: str, retry_after_ms: int | None = None) -> None:
        self._plant.tally["rejections", self._port, code] += 1
        self._tell(RUNNER, Answer(attempt.id, retryable(code, why, retry_after_ms=retry_after_ms, maybe_done=False)))

    def _settle(self, answer: Answer) -> None:
        if flight := self._flying.pop(answer.id, None):
            result, port, tally = answer.result, self._port, self._plant.tally
            now_ms = self._now_ms()
            tally["calls", port, result.kind] += 1
            tally["call_ms", port] += now_ms - flight[2]
            if result.usage:
                for unit, amount in result.usage.items():
                    tally["usage", port, unit] += amount
            self._record(flight[0], "void" if answer.our_fault else _VERDICTS[result.kind], now_ms, result)
            self._tell(RUNNER, answer)

    def _abandon(self, message: Abandon) -> None:
        self._waiting.pop(message.id, None)
        if flight := self._flying.pop(message.id, None):
            self._post(flight[1], message)
            self._record(flight[0], "void", self._now_ms())

    def _record(self, epoch: int, verdict: Verdict, now_ms: int, result: Result | None = None) -> None:
        circuit = rules.record(self._circuit, epoch, verdict, self._spec.policy.breaker, now_ms)
        if circuit is not self._circuit:
            self._become(circuit, result)
        if self._waiting:
            self._release()

    def _become(self, circuit: Circuit, cause: Result | None = None) -> None:
        plant, before = self._plant, self._circuit
        self._circuit = plant.circuits[self._port] = circuit
        if circuit.epoch == before.epoch or circuit.phase == "half_open" or plant.store.down:
            return
        records = plant.store.table("breakers")
        if circuit.phase == "open":
            records.put(self._port, [self._spec.fingerprint, circuit.until_ms, circuit.held])
            if before.phase == "closed":
                why = f"{cause.code}: {cause.message}" if cause else "an operator holds it open"
                raise_alert(plant, BREAKER_OPEN, self._port, f"the breaker of port {self._port} is open ({why})")
        else:
            records.delete(self._port)
            clear_alert(plant, BREAKER_OPEN, self._port)
            self._tell(RUNNER, Recovered(self._port))

    def _apply(self, event: Event) -> None:
        self._become(rules.on(self._circuit, event, self._spec.policy.breaker, self._now_ms()))
        self._release()

    def _reconfigure(self) -> None:
        before, self._spec = self._spec, self._plant.conf.ports[self._port]
        if before.fingerprint != self._spec.fingerprint:
            if self._pacing:
                self._pacing.cancel()
            self._next_turn_s, self._pacing = 0.0, None
            self._apply("held" if self._circuit.held else "reset")

    def _command(self, ask: Ask) -> None:
        if self._plant.store.down:
            ask.refuse(store_down())
            return
        before = view(self._plant, self._spec)
        self._apply("held" if ask.operation == "breaker_open" else "reset")
        reply = {**view(self._plant, self._spec), "before": before["state"]}
        self._plant.store.when_synced(lambda durable: ask.reply(200, reply) if durable else ask.refuse(store_down()))


def stored_circuit(store: PlantStore, spec: PortSpec, now_ms: int) -> Circuit:
    """New settings start closed. An operator's hold outlasts them."""
    fingerprint, until_ms, held = store.table("breakers").get(spec.name) or (None, 0, False)
    if fingerprint != spec.fingerprint and not held:
        return Circuit()
    return Circuit("open", until_ms=min(until_ms, now_ms + spec.policy.breaker.open_ms), held=held)


def view(plant: Plant, spec: PortSpec) -> dict[str, Json]:
    now_ms = plant.host.clock.now_ms()
    circuit = plant.circuits.get(spec.name) or stored_circuit(plant.store, spec, now_ms)
    circuit = rules.at(circuit, spec.policy.breaker, now_ms)
    cooling = circuit.phase == "open" and not circuit.held
    return {
        "plant_id": plant.id,
        "port": spec.name,
        "provider": spec.facts.get("provider"),
        "state": circuit.phase,
        "held": circuit.held,
        "probe_in_ms": circuit.until_ms - now_ms if cooling else None,
    }
