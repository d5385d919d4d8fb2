"""The breaker actor: the gate in front of one plant's port. It also holds calls that are over the port's limits."""

from collections import OrderedDict

from attrs import Factory, define
from thespian.actors import ActorAddress

from .base import PlantActor
from .commands import Ask, OpenBreaker
from .engine.alerts import clear_alert, raise_alert
from .engine.budgets import BudgetMeter
from .engine.reply_checks import checked
from .envelopes import Abandon, Answer, Attempt, Exited, Reconfigured, Recovered, settled
from .host.pacer import Pacer
from .host.shared_rates import SharedTurn
from .model import breaker_rules as rules
from .model import latency
from .model.breaker_rules import Circuit, Event, Verdict
from .model.calls import (
    BREAKER_OPEN,
    OVER_BUDGET,
    PAUSED,
    PORT_DOWN,
    TOO_MANY_REQUESTS,
    Kind,
    Result,
    crashed,
    retryable,
)
from .model.endpoints import ByEndpoint
from .model.policy import CALLS
from .model.refusals import store_down
from .model.throttle import Throttle
from .plant import RUNNER
from .views.breakers import breaker_row, stored_circuit

PROBE_WAIT_MS = 1000
"""When to come back, for a call that finds a probe under way."""

_VERDICTS: dict[Kind, Verdict] = {
    "ok": "success",
    "retryable": "failure",
    "timeout": "failure",
    "non_retryable": "refusal",
}


@define
class _Gate:
    """The circuit of the port, or of one of its endpoints."""

    circuit: Circuit = Factory(Circuit)
    no_repeats_until_ms: int = 0
    """A call that has failed before may be what is wrong. If it fails as a probe, only such calls wait again."""


@define
class _Flight:
    """An attempt that is with the port."""

    attempt: Attempt
    gate: _Gate
    epoch: int
    port: ActorAddress
    left_ms: int


class Breaker(PlantActor):
    """An attempt is turned away if the circuit is open. Otherwise it waits here, in order, until the port has a free
    place and its rate allows a call. Each answer then moves the circuit, tunes the rate, and lets the next attempt go.

    If the port's host comes from data, each endpoint has a circuit of its own, in memory. The port's circuit then
    opens only for an operator.
    """

    def _starting(self) -> None:
        self._spec = self._plant.conf.ports[self._port]
        self._now_ms = self._plant.host.clock.now_ms
        self._target = f"port/{self._port}"
        self._waiting: OrderedDict[int, Attempt] = OrderedDict()
        self._flying: dict[int, _Flight] = {}
        self._start_limits()
        self._gate = _Gate(stored_circuit(self._plant.store, self._spec, self._now_ms()))
        self._endpoint_gates: ByEndpoint[_Gate] = ByEndpoint()
        self._plant.circuits[self._port] = self._gate.circuit

    def _start_limits(self) -> None:
        plant = self._plant
        budget = self._spec.policy.budget
        self._throttle = Throttle()
        self._pacer = Pacer(SharedTurn(plant.host.rates, self._port, plant.host.clock.monotonic), self._release)
        self._budget = BudgetMeter(plant, self._port, budget) if budget else None

    def _receive_envelope(self, message: object, sender: ActorAddress) -> None:
        if type(message) is Attempt:
            self._offer(message)
        elif type(message) is Answer:
            self._settle(message)
        elif type(message) is Abandon:
            self._abandon(message)
        elif type(message) is Exited:
            for flight in [flight for flight in self._flying.values() if flight.port is message.address]:
                self._settle(Answer(flight.attempt.id, crashed("the port's actor exited")))
        elif type(message) is Reconfigured:
            self._reconfigure()
        elif type(message) is Ask:
            self._command(message)

    def _exiting(self) -> None:
        super()._exiting()
        self._waiting.clear()
        for call_id, flight in self._flying.items():
            self.send(flight.port, Abandon(call_id))

    def _gate_of(self, attempt: Attempt) -> _Gate:
        if attempt.endpoint is None or self._gate.circuit.phase != "closed":
            return self._gate
        gate = self._endpoint_gates.get(attempt.endpoint) or _Gate()
        self._endpoint_gates[attempt.endpoint] = gate
        return gate

    def _offer(self, attempt: Attempt) -> None:
        gate = self._gate_of(attempt)
        if not self._may_pass(attempt, gate):
            self._reject(attempt, gate)
        elif not self._waiting and self._has_room():
            self._admit(attempt, gate)
        else:
            self._waiting[attempt.id] = attempt

    def _may_pass(self, attempt: Attempt, gate: _Gate) -> bool:
        if gate.circuit.phase == "closed":
            return True
        now_ms = self._now_ms()
        if attempt.repeated and now_ms < gate.no_repeats_until_ms:
            return False
        _, is_admitted = rules.admit(gate.circuit, self._spec.policy.breaker, now_ms)
        return is_admitted

    def _has_room(self) -> bool:
        if self._budget and self._budget.wait_ms():  # the call is to be turned away, and needs no turn for that
            return True
        policy = self._spec.policy
        flying = len(self._flying)
        if flying >= policy.max_in_flight or (self._spec.isolated and flying >= policy.processes):
            return False
        is_paced = policy.rate_per_s or policy.shared_rate_per_s or self._throttle.is_limiting
        return not is_paced or self._pacer.take_turn(policy, self._throttle.rate_per_s(self._now_ms()))

    def _release(self) -> None:
        while self._waiting:
            attempt = next(iter(self._waiting.values()))
            gate = self._gate_of(attempt)
            if not self._may_pass(attempt, gate):
                del self._waiting[attempt.id]
                self._reject(attempt, gate)
            elif self._has_room():
                del self._waiting[attempt.id]
                self._admit(attempt, gate)
            else:
                return

    def _admit(self, attempt: Attempt, gate: _Gate) -> None:
        plant = self._plant
        port = plant.addresses.get(self._target)
        if attempt.call.side_effect and (plant.paused or plant.store.down):
            self._turn_away(attempt, PAUSED, "the plant is paused")
        elif port is None:
            self._turn_away(attempt, PORT_DOWN, "the port's actor is waiting to be restarted")
        elif self._budget and (wait_ms := self._budget.wait_ms()):
            self._turn_away(attempt, OVER_BUDGET, self._budget.refuse(attempt.call.case_id), wait_ms)
        else:
            if self._budget:
                self._budget.count({CALLS: 1})
            now_ms = self._now_ms()
            if gate.circuit.phase != "closed":
                self._become(gate, rules.admit(gate.circuit, self._spec.policy.breaker, now_ms)[0])
            self._flying[attempt.id] = _Flight(attempt, gate, gate.circuit.epoch, port, now_ms)
            self.send(port, attempt)

    def _reject(self, attempt: Attempt, gate: _Gate) -> None:
        circuit = gate.circuit
        if circuit.held:
            why = "an operator holds the breaker open"
            left_ms = self._spec.policy.breaker.open_ms
        else:
            until_ms = max(circuit.until_ms, gate.no_repeats_until_ms if attempt.repeated else 0)
            why = f"the breaker for {attempt.endpoint.origin} is open" if attempt.endpoint else "the breaker is open"
            left_ms = until_ms - self._now_ms()
        self._turn_away(attempt, BREAKER_OPEN, why, left_ms if left_ms > 0 else PROBE_WAIT_MS)

    def _turn_away(self, attempt: Attempt, code: str, why: str, retry_after_ms: int | None = None) -> None:
        self._plant.tally["rejections", self._port, code] += 1
        result = retryable(code, why, retry_after_ms=retry_after_ms, maybe_done=False)
        phase = self._gate_of(attempt).circuit.phase
        self._tell(RUNNER, settled(attempt, self._port, result, phase, turned_away=True))

    def _settle(self, answer: Answer) -> None:
        flight = self._flying.pop(answer.id, None)
        if flight is None:
            return
        port, tally = self._port, self._plant.tally
        result = checked(self._plant, port, flight.attempt.call, answer.result)
        now_ms = self._now_ms()
        took_ms = now_ms - flight.left_ms
        tally["calls", port, result.kind] += 1
        tally["call_ms", port] += took_ms
        tally["call_took", port, latency.bucket(took_ms)] += 1
        if result.usage:
            for unit, amount in result.usage.items():
                tally["usage", port, unit] += amount
            if self._budget:
                self._budget.count({unit: amount for unit, amount in result.usage.items() if unit != CALLS})
        self._record(flight, self._verdict(flight, answer, now_ms), now_ms, result)
        self._tell(RUNNER, settled(flight.attempt, port, result, flight.gate.circuit.phase))

    def _verdict(self, flight: _Flight, answer: Answer, now_ms: int) -> Verdict:
        attempt, gate, result = flight.attempt, flight.gate, answer.result
        verdict = "void" if answer.our_fault else _VERDICTS[result.kind]
        if verdict == "void":
            return verdict
        if verdict != "failure":
            self._throttle.accepted(now_ms)
            return verdict
        is_probe = gate.circuit.phase == "half_open" and flight.epoch == gate.circuit.epoch
        if is_probe and attempt.repeated:
            gate.no_repeats_until_ms = now_ms + self._spec.policy.breaker.open_ms
            return "void"
        if is_probe:
            return verdict
        if attempt.endpoint:  # its 429 must not slow the calls to the others
            return "void" if attempt.suspect else verdict
        is_full = result.status == TOO_MANY_REQUESTS and self._throttle.refused(
            now_ms, result.retry_after_ms, repeated=attempt.repeated
        )
        return "void" if is_full or attempt.suspect else verdict

    def _abandon(self, message: Abandon) -> None:
        self._waiting.pop(message.id, None)
        if flight := self._flying.pop(message.id, None):
            self.send(flight.port, message)
            self._record(flight, "void", self._now_ms())

    def _record(self, flight: _Flight, verdict: Verdict, now_ms: int, result: Result | None = None) -> None:
        gate = flight.gate
        circuit = rules.record(gate.circuit, flight.epoch, verdict, self._spec.policy.breaker, now_ms)
        if circuit is not gate.circuit:
            self._become(gate, circuit, result)
        if self._waiting:
            self._release()

    def _become(self, gate: _Gate, circuit: Circuit, cause: Result | None = None) -> None:
        plant, before = self._plant, gate.circuit
        gate.circuit = circuit
        if gate is self._gate:
            plant.circuits[self._port] = circuit
        if circuit.epoch == before.epoch or circuit.phase == "half_open" or plant.store.down:
            return
        if gate is self._gate:
            self._save(before, cause)
        if circuit.phase == "closed":
            gate.no_repeats_until_ms = 0
            self._tell(RUNNER, Recovered(self._port))

    def _save(self, before: Circuit, cause: Result | None) -> None:
        plant, circuit = self._plant, self._gate.circuit
        records = plant.store.table("breakers")
        if circuit.phase == "open":
            records.put(self._port, [self._spec.fingerprint, circuit.until_ms, circuit.held])
            if before.phase == "closed":
                why = f"{cause.code}: {cause.message}" if cause else "an operator holds it open"
                raise_alert(plant, BREAKER_OPEN, self._port, f"the breaker of port {self._port} is open ({why})")
        else:
            records.delete(self._port)
            clear_alert(plant, BREAKER_OPEN, self._port)

    def _apply(self, event: Event) -> None:
        self._endpoint_gates.clear()
        self._become(self._gate, rules.on(self._gate.circuit, event, self._spec.policy.breaker, self._now_ms()))
        self._release()

    def _reconfigure(self) -> None:
        before = self._spec
        self._spec = self._plant.conf.ports[self._port]
        if before.fingerprint != self._spec.fingerprint:
            self._pacer.close()
            self._start_limits()
            if not self._plant.store.down:
                clear_alert(self._plant, OVER_BUDGET, self._port)
            self._apply("held" if self._gate.circuit.held else "reset")

    def _command(self, ask: Ask) -> None:
        if self._plant.store.down:
            ask.refuse(store_down())
            return
        before = breaker_row(self._plant, self._spec)
        self._apply("held" if isinstance(ask.command, OpenBreaker) else "reset")
        reply = {**breaker_row(self._plant, self._spec), "before": before["state"]}
        self._plant.store.when_synced(lambda durable: ask.reply("done", reply) if durable else ask.refuse(store_down()))
