"""Side effects. Key and bytes are on disk before the first send, and the call is never given up, only parked."""

import hashlib
from typing import NamedTuple

from recloser.actors.alerts import clear_alert, raise_alert
from recloser.actors.breaker import BREAKER_OPEN, PAUSED, PORT_DOWN
from recloser.actors.calls import Result
from recloser.actors.cases import Case
from recloser.actors.faults import reach
from recloser.actors.outcomes import StepError
from recloser.actors.plant import Plant, PortSpec
from recloser.actors.retries import RETRIES, Progress, described, present
from recloser.actors.run import LONG_WAIT_MS, Run, Scope, Wait
from recloser.actors.values import Json

INTENT = "!"
SETUP_STATUSES = frozenset({*range(300, 400), 401, 403, 404, 405})
_TURNED_AWAY = (BREAKER_OPEN, PAUSED, PORT_DOWN)
SPREAD_MS = 10
"""Cases that wait on an open breaker look at it again about this far apart, however many they are."""


class Intent(NamedTuple):
    port: str
    key: str
    payload: bytes
    params: bytes
    shared: bool
    """The route chose the key, so another case may use it too."""


async def commit_and_deliver(scope: Scope, path: str, intent: Intent) -> dict[str, Json]:
    scope.check()
    run = scope.run
    if intent.shared and (sent := _claim(run, intent)):
        run.record(path, "effect_result", sent)
        return sent
    run.record(path + INTENT, "effect", intent)
    return await deliver(run, path, intent, fresh=True)


async def deliver(run: Run, path: str, intent: Intent, *, fresh: bool = False) -> dict[str, Json]:
    """Sends until the receiver accepts or clearly refuses, and returns the journal's entry for that."""
    case, cases = run.case, run.plant.store.cases
    if path not in case.unsettled:
        case.unsettled.append(path)
        case.has_effect, case.state = True, "terminalizing"
        cases.save(case)
    entry = await _Delivery(run, path, intent, fresh).settle()
    run.record(path, "effect_result", entry)
    if intent.shared and entry["kind"] == "ok":
        _spend(run.plant, intent, entry)
    case.unsettled.remove(path)
    if not case.unsettled:
        case.state = "queued"
    return entry


def forget_settled(run: Run) -> None:
    """A case's record is not rewritten when a side effect settles, so after a crash it may lag behind its journal."""
    case = run.case
    case.unsettled = [path for path in case.unsettled if run.recall(path) is None]
    case.state = "terminalizing" if case.unsettled else "queued"


def count_as_sent(plant: Plant, case: Case) -> None:
    """After a forced cancel, no other case sends under the keys that this one left unsettled."""
    for path in case.unsettled:
        committed = plant.store.journal.read(case.id, path + INTENT)
        if committed and (intent := Intent(*committed)).shared and not plant.store.journal.read(case.id, path):
            now_ms = plant.host.clock.wall_ms()
            _spend(plant, intent, {"port": intent.port, "attempt": 0, "began_ms": now_ms, "kind": "ok", "body": None})


def _spend(plant: Plant, intent: Intent, success: dict[str, Json]) -> None:
    plant.store.table("effects").put(f"{intent.port} {intent.key}", [_seal(intent), success])


def _seal(intent: Intent) -> bytes:
    return hashlib.sha256(intent.payload + b"\n" + intent.params).digest()


def _claim(run: Run, intent: Intent) -> dict[str, Json] | None:
    """Binds a shared key to these bytes. Returns its success, if that is recorded already."""
    ledger, name = run.plant.store.table("effects"), f"{intent.port} {intent.key}"
    if (known := ledger.get(name)) is None:
        ledger.put(name, known := [_seal(intent), None])
    if known[0] != _seal(intent):
        raise StepError("key_conflict", f"the key {intent.key} was used at port {intent.port} with another body")
    sent: dict[str, Json] | None = known[1]
    return sent


class _Delivery:
    def __init__(self, run: Run, path: str, intent: Intent, fresh: bool) -> None:
        self._run, self._path, self._intent, self._fresh = run, path, intent, fresh
        self._scope = Scope(run)  # outside every fan-out's timeout
        known = None if fresh else run.recall(path + RETRIES)
        progress = Progress(**known) if known else Progress(intent.port, run.case.run, run.clock.now_ms())
        if not fresh and not known:
            progress.attempts, progress.sending = 1, True
        progress.unsure |= progress.sending
        progress.sending = False
        self._progress = progress
        if progress.run != run.case.run:
            self._start_over()

    async def settle(self) -> dict[str, Json]:
        progress = self._progress
        while True:
            spec = self._run.plant.conf.ports.get(self._intent.port)
            if spec is None:
                self._save()
                await present(self._scope, self._intent.port)
            elif progress.fingerprint not in ("", spec.fingerprint):
                self._start_over()
            elif progress.parked:
                await self._scope.wait(Wait(spec.name, progress.parked, 0, parked=True))
            elif progress.due_ms and await progress.wait_out(self._scope, spec):
                continue
            elif entry := await self._attempt(spec):
                return entry

    def _start_over(self) -> None:
        """After a redrive or new settings. Whether an earlier attempt may have landed is never forgotten."""
        progress, run = self._progress, self._run
        progress.run, progress.since_ms = run.case.run, run.clock.now_ms()
        progress.parked, progress.fingerprint, progress.due_ms = "", "", 0

    async def _attempt(self, spec: PortSpec) -> dict[str, Json] | None:
        run, intent, progress = self._run, self._intent, self._progress
        progress.attempts += 1
        if not self._fresh:  # the intent alone stands for the first attempt
            progress.sending = True
            self._save()
        reach("effect.before_commit")
        await run.plant.store.synced()
        reach("effect.after_commit")
        if intent.shared and (sent := _claim(run, intent)):
            return sent
        began_ms = run.clock.wall_ms()
        result = await self._scope.call(spec, intent.key, intent.payload, intent.params, progress.attempts, True)
        reach("effect.after_reply")
        progress.sending = False
        if result.kind == "ok":
            if not self._fresh:
                self._save()
                self._clear_alerts()
            return described(spec.name, progress.attempts, began_ms, result, run)
        self._fresh = False
        return await self._failed(spec, result, began_ms)

    async def _failed(self, spec: PortSpec, result: Result, began_ms: int) -> dict[str, Json] | None:
        run, progress = self._run, self._progress
        unsent = result.kind == "retryable" and not result.maybe_done and result.code in _TURNED_AWAY
        if unsent:
            progress.attempts -= 1
            progress.fingerprint = spec.fingerprint
        else:
            progress.note(run, spec, result, began_ms)
        if unsent and result.code == PAUSED:
            progress.since_ms = 0  # a pause does not use up `retry_for_ms`
            self._save()
            await self._scope.wait(Wait(PAUSED, result.message, 0 if run.plant.paused else run.clock.now_ms() + 1))
            return None
        progress.since_ms = progress.since_ms or run.clock.now_ms()
        left_ms = progress.since_ms + spec.policy.retry_for_ms - run.clock.now_ms()
        what = f"port {spec.name}: {result.code}: {result.message}".rstrip(": ")
        if why := _reason_to_park(result, progress.unsure, left_ms):
            progress.parked = f"{what}; {why}"
            raise_alert(run.plant, "parked", spec.name, f"a side effect is parked at {progress.parked}", run.case.id)
        elif result.kind == "non_retryable":
            self._save()
            return described(spec.name, progress.attempts, began_ms, result, run)
        else:
            raise_alert(run.plant, "effect_waiting", spec.name, f"a side effect waits on {what}", run.case.id)
            if not unsent:
                progress.back_off(run, spec, result)
                progress.due_ms = min(progress.due_ms, run.clock.now_ms() + left_ms)
        self._save()
        if unsent and not progress.parked:
            await self._scope.wait(Wait(spec.name, what, run.clock.now_ms() + min(left_ms, self._lull_ms(result))))
        return None

    def _lull_ms(self, result: Result) -> int:
        plant = self._run.plant
        crowd = plant.store.cases.counts().get("terminalizing", 0)
        return round((result.retry_after_ms or LONG_WAIT_MS) + plant.host.random.uniform(1, crowd * SPREAD_MS))

    def _save(self) -> None:
        self._fresh = False
        self._progress.save(self._run, self._path, "effect_retries")

    def _clear_alerts(self) -> None:
        plant = self._run.plant
        clear_alert(plant, "effect_waiting", self._intent.port)
        if not plant.store.cases.counts().get("parked"):
            clear_alert(plant, "parked", self._intent.port)


def _reason_to_park(result: Result, unsure: bool, left_ms: int) -> str:
    if result.kind != "non_retryable":
        return "it was retried for all of `retry_for_ms`" if left_ms <= 0 else ""
    if result.status in SETUP_STATUSES:
        return "check the port's URL and credentials"
    return "it was refused after an attempt that may have been received" if unsure else ""
