"""A circuit breaker as a value: no I/O, and the time comes in as an argument."""

from typing import Literal

from attrs import evolve, frozen

from .policy import BreakerPolicy

Phase = Literal["closed", "open", "half_open"]
Event = Literal["tripped", "cooled", "probe_answered", "probe_failed", "probe_lost", "reset", "held"]
Verdict = Literal["success", "failure", "refusal", "void"]
"""A `refusal` is the service saying no to one call. A `void` call says nothing about the service."""

TRANSITIONS: dict[tuple[Phase, Event], Phase] = {
    ("closed", "tripped"): "open",
    ("closed", "held"): "open",
    ("closed", "reset"): "closed",
    ("open", "cooled"): "half_open",
    ("open", "held"): "open",
    ("open", "reset"): "closed",
    ("half_open", "probe_answered"): "closed",
    ("half_open", "probe_failed"): "open",
    ("half_open", "probe_lost"): "half_open",
    ("half_open", "held"): "open",
    ("half_open", "reset"): "closed",
}

_PROBE_EVENTS: dict[Verdict, Event] = {
    "success": "probe_answered",
    "refusal": "probe_answered",
    "failure": "probe_failed",
    "void": "probe_lost",
}


@frozen
class Circuit:
    phase: Phase = "closed"
    epoch: int = 0
    """Grows with each transition. A call's result counts only in the epoch that admitted it."""
    streak: int = 0
    recent: int = 0
    """The last `seen` results as bits, with 1 for a failure."""
    seen: int = 0
    until_ms: int = 0
    held: bool = False
    probing: bool = False


def on(circuit: Circuit, event: Event, policy: BreakerPolicy, now_ms: int) -> Circuit:
    phase = TRANSITIONS[circuit.phase, event]
    until_ms = now_ms + policy.open_ms if phase == "open" else 0
    return Circuit(phase, circuit.epoch + 1, until_ms=until_ms, held=event == "held")


def at(circuit: Circuit, policy: BreakerPolicy, now_ms: int) -> Circuit:
    """The circuit once the time that has passed is taken into account."""
    if circuit.phase == "open" and not circuit.held and now_ms >= circuit.until_ms:
        return on(circuit, "cooled", policy, now_ms)
    return circuit


def admit(circuit: Circuit, policy: BreakerPolicy, now_ms: int) -> tuple[Circuit, bool]:
    circuit = at(circuit, policy, now_ms)
    if circuit.phase == "half_open" and not circuit.probing:
        return evolve(circuit, probing=True), True
    return circuit, circuit.phase == "closed"


def record(circuit: Circuit, epoch: int, verdict: Verdict, policy: BreakerPolicy, now_ms: int) -> Circuit:
    if epoch != circuit.epoch:
        return circuit
    if circuit.phase == "half_open":
        return on(circuit, _PROBE_EVENTS[verdict], policy, now_ms)
    if verdict in ("refusal", "void"):
        return circuit
    if verdict == "success" and not circuit.recent and circuit.seen >= policy.window:  # it would change no count
        return circuit
    circuit = _counted(circuit, verdict == "failure", policy.window)
    return on(circuit, "tripped", policy, now_ms) if verdict == "failure" and _trips(circuit, policy) else circuit


def _counted(circuit: Circuit, failed: bool, window: int) -> Circuit:
    recent = (circuit.recent << 1 | failed) & ((1 << window) - 1)
    return Circuit("closed", circuit.epoch, circuit.streak + 1 if failed else 0, recent, min(window, circuit.seen + 1))


def _trips(circuit: Circuit, policy: BreakerPolicy) -> bool:
    if circuit.streak >= policy.consecutive_failures:
        return True
    return circuit.seen >= policy.window and circuit.recent.bit_count() / policy.window >= policy.error_rate
