"""A port call with durable retries. The journal holds its result at the step's path, and its failures beside it."""

from attrs import Factory, asdict, define

from recloser.actors.alerts import raise_alert
from recloser.actors.breaker import BREAKER_OPEN
from recloser.actors.calls import Result
from recloser.actors.faults import reach
from recloser.actors.plant import PortSpec
from recloser.actors.run import Run, Scope, Wait
from recloser.actors.values import Json

RETRIES = "~"
KEPT_FAILURES = 10


@define
class Progress:
    """How far a call has come. It survives a restart."""

    port: str
    run: int
    since_ms: int
    attempts: int = 0
    timeouts: int = 0
    due_ms: int = 0
    delay_ms: int = 0
    fingerprint: str = ""
    """The port's settings at the last attempt. New settings end a wait."""
    sending: bool = False
    unsure: bool = False
    """Some attempt may have taken effect."""
    parked: str = ""
    failures: list[Json] = Factory(list)

    def note(self, run: Run, spec: PortSpec, result: Result, began_ms: int) -> None:
        self.fingerprint = spec.fingerprint
        self.timeouts += result.kind == "timeout"
        self.unsure |= result.maybe_done
        self.failures = [
            *self.failures[1 - KEPT_FAILURES :],
            described(spec.name, self.attempts, began_ms, result, run),
        ]

    def back_off(self, run: Run, spec: PortSpec, result: Result) -> None:
        backoff_ms = spec.policy.backoff.delay_ms(max(1, self.attempts), run.plant.host.random)
        self.delay_ms = max(backoff_ms, round(result.retry_after_ms or 0))
        self.due_ms = run.clock.now_ms() + self.delay_ms

    def save(self, run: Run, path: str, kind: str) -> None:
        run.record(path + RETRIES, kind, asdict(self, recurse=False))

    async def wait_out(self, scope: Scope, spec: PortSpec) -> bool:
        """Waits for what is left of the backoff. False if none is left."""
        now_ms = scope.run.clock.now_ms()
        self.due_ms = min(self.due_ms, now_ms + self.delay_ms)
        if self.due_ms <= now_ms or self.fingerprint != spec.fingerprint:
            return False
        why = f"attempt {self.attempts} at port {spec.name} ended in {self.failures[-1]['code']}"
        await scope.wait(Wait(spec.name, why, self.due_ms))
        return True


def described(port: str, attempt: int, began_ms: int, result: Result, run: Run) -> dict[str, Json]:
    """An attempt as the journal keeps it."""
    entry = {"port": port, "attempt": attempt, "began_ms": began_ms, "kind": result.kind, "body": result.body}
    if result.usage:
        entry["usage"] = result.usage
    if result.kind != "ok":
        circuit = run.plant.circuits.get(port)
        entry |= {"code": result.code, "message": result.message, "status": result.status}
        entry |= {"ended_ms": run.clock.wall_ms(), "breaker": circuit and circuit.phase}
    return entry


async def present(scope: Scope, port: str) -> PortSpec:
    """The port's live settings. If it has left the conf, the case parks until it is back."""
    run = scope.run
    while (spec := run.plant.conf.ports.get(port)) is None:
        why = f"port {port} is no longer in the conf"
        raise_alert(run.plant, "parked", port, f"cases are parked: {why}", run.case.id)
        await scope.wait(Wait(port, why, 0, parked=True))
    return spec


async def call(scope: Scope, path: str, port: str, key: str, payload: bytes, params: bytes) -> dict[str, Json]:
    """Calls a port that has no side effect, and returns the journal's entry for its last attempt."""
    run = scope.run
    known = run.recall(path + RETRIES)
    progress = Progress(**known) if known else None
    while True:
        scope.check()
        spec = run.plant.conf.ports.get(port) or await present(scope, port)
        if progress and await progress.wait_out(scope, spec):
            continue
        attempt, began_ms = progress.attempts + 1 if progress else 1, run.clock.wall_ms()
        reach("call.before_send")
        result = await scope.call(spec, key, payload, params, attempt, False)
        reach("call.after_reply")
        if result.kind in ("ok", "non_retryable") or not _has_next(run, spec, result, attempt, progress):
            entry = described(port, attempt, began_ms, result, run)
            if not key.startswith(run.case.id):  # the step's own key, from which its attempts' span ids come
                entry["key"] = key
            run.record(path, "call", entry)
            return entry
        progress = progress or Progress(port, run.case.run, run.clock.now_ms())
        progress.attempts = attempt
        progress.note(run, spec, result, began_ms)
        progress.back_off(run, spec, result)
        progress.save(run, path, "retries")
        reach("retry.before_commit")
        await run.plant.store.synced()
        reach("retry.after_commit")


def _has_next(run: Run, spec: PortSpec, result: Result, attempt: int, progress: Progress | None) -> bool:
    policy = spec.policy
    timeouts = (progress.timeouts if progress else 0) + (result.kind == "timeout")
    return (
        result.code != BREAKER_OPEN
        and attempt < policy.max_attempts
        and timeouts < (policy.max_timeouts or policy.max_attempts)
        and (not result.retry_after_ms or result.retry_after_ms < run.time_left_ms())
    )
