"""The journals that a replay runs behind. Each answers a step from what a case's real run recorded."""

from collections import defaultdict, deque
from typing import Any, TypeVar

from attrs import define

from recloser.actors.engine.journal import Journal
from recloser.actors.model import entries
from recloser.actors.model.entries import CallResult, EffectResult, Enqueued, StepRequest
from recloser.actors.model.values import Json, decode

from .differences import differences

T = TypeVar("T")
_SENT = CallResult, EffectResult, Enqueued, entries.StepResult
"""The answers to what leaves the case. A replay cannot make one up."""
_ANSWERS = (
    *_SENT,
    entries.StateRead,
    entries.StateWritten,
    entries.StateAdded,
    entries.Signalled,
    entries.Cached,
    entries.CachePeeked,
    entries.Picked,
)
_OF_LONG_WAITS = (
    entries.Timer,
    entries.Stamp,
    entries.ChildEnded,
    entries.ShadowLoopAt,
    entries.RoundBegan,
    entries.LoopExpired,
    entries.UndoFailed,
)
_TIMING = entries.FannedIn, entries.BranchEnded
"""What hung on the order in which branches ended. It holds only for the very same route."""


class JournalEnds(Exception):
    """The replay can go no further, or need not."""


@define(eq=False)
class Question:
    """What one step asked of the world, and what the journal says that it got."""

    path: str
    kind: type
    request: StepRequest
    data: Any
    used: bool = False

    @property
    def subject(self) -> str:
        return f"port {self.request.subject}" if self.kind in (CallResult, EffectResult) else self.request.subject


class JournalByPath(Journal):
    """Gives each step the entry at its own path."""

    scratch: Journal

    def __init__(self, recorded: dict[str, Json], *, as_recorded: bool) -> None:
        """With `as_recorded`, `process` steps are answered too, and every request is met on the way."""
        self._recorded = recorded
        self._as_recorded = as_recorded
        self._has_expired = any(entry["kind"] in ("fan_in", "loop_expired") for entry in recorded.values())
        self.questions: list[Question] = []
        self.notes: list[str] = []
        self.ran_out = False
        self.has_diverged = False

    def recall(self, kind: type[T], step: str, request: StepRequest | None = None) -> T | None:
        data: T | None
        if kind in _OF_LONG_WAITS:
            data = self._of_long_wait(kind, step)
        elif request and kind in _ANSWERS:
            asked = Question(step, kind, request, None)
            data = self._answer(asked)
            if data is None and kind in _SENT:
                data = self._run_out(asked)
        elif kind in ((entries.Processed,) if self._as_recorded else _TIMING):
            data = self._recorded_data(kind, step)
        else:
            data = self.scratch.recall(kind, step)
        return data

    def record(self, step: str, data: Any, request: StepRequest | None = None) -> None:
        self.scratch.record(step, data)

    def expect(self, step: str, part: str | None) -> None:
        """A replay reports another way, and goes on."""

    def closing_notes(self) -> list[str]:
        return self.notes

    def _of_long_wait(self, kind: type[Any], step: str) -> Any:
        recorded = self._recorded_data(kind, self._recorded_path(kind, step))
        if kind is entries.Timer:
            if recorded and not recorded.is_over and not self._has_expired:
                raise JournalEnds(f"step {step} sleeps")
            return entries.Timer(0, 0, False, is_over=True)
        if kind is entries.ShadowLoopAt:  # the replay starts at the first round that the journal still has
            at = self._recorded_data(entries.LoopAt, step)
            return entries.ShadowLoopAt(at.kept_from) if at and at.kept_from else None
        if kind is entries.UndoFailed:
            return recorded if recorded and recorded.resolved else self.scratch.recall(kind, step)
        if kind is entries.ChildEnded and not recorded:
            raise JournalEnds(f"the child case of step {step} has not ended")
        return recorded

    def _recorded_path(self, kind: type[Any], step: str) -> str:
        return step

    def _answer(self, asked: Question) -> Any:
        asked.data = self._recorded_data(asked.kind, asked.path)
        if self._as_recorded and asked.kind is entries.Cached and self._recorded_data(entries.CacheMissed, asked.path):
            asked.data = None  # so that the requests of `on_miss` are met
        if asked.data is not None and not asked.request.matches(bytes.fromhex(self._recorded[asked.path]["request"])):
            self.note(f"step {asked.path}: {asked.subject} is asked something other than what the journal holds")
            self.has_diverged = True
        self.questions.append(asked)
        return asked.data

    def _recorded_data(self, kind: type[Any], step: str) -> Any:
        entry = self._recorded.get(entries.path_of(kind, step))
        return kind(*entry["data"]) if entry and entries.TYPES[entry["kind"]] is kind else None

    def _run_out(self, asked: Question) -> Any:
        self.note(f"step {asked.path}: the journal has no reply from {asked.subject}")
        self.ran_out = True
        if asked.kind is Enqueued:
            return Enqueued(None)
        if asked.kind is entries.StepResult:
            return entries.StepResult("failed", code="timeout", message="not in the journal")
        return asked.kind(asked.request.subject, 0, 0, "timeout", code="timeout", message="not in the journal")

    def note(self, text: str) -> None:
        if not self.ran_out:  # past that point, the run is a guess
            self.notes.append(text)


class RequestCollector(JournalByPath):
    """Stops at the last request that is wanted. The code after it may be what hung or killed the case's worker."""

    def __init__(self, recorded: dict[str, Json], paths: set[str]) -> None:
        super().__init__(recorded, as_recorded=True)
        self._wanted = set(paths)

    def _answer(self, asked: Question) -> Any:
        data = super()._answer(asked)
        self._wanted.discard(asked.path)
        if not self._wanted:
            raise JournalEnds("it has all that was wanted")
        return data


class JournalByRequest(JournalByPath):
    """Gives each step the reply to the same question, wherever in the recorded run that was asked."""

    def __init__(self, recorded: dict[str, Json], questions: list[Question]) -> None:
        super().__init__(
            {path: entry for path, entry in recorded.items() if entries.TYPES[entry["kind"]] in _OF_LONG_WAITS},
            as_recorded=False,
        )
        self._moved: dict[str, str] = {}
        """For the path of an `enqueue`, the one that it had."""
        self._questions = questions
        self._written: set[str] = set()
        self._alike: dict[object, deque[Question]] = defaultdict(deque)
        for question in questions:
            self._alike[question.kind, question.subject].append(question)
            self._alike[question.kind, question.request.digest].append(question)

    def closing_notes(self) -> list[str]:
        skipped = (question for question in self._questions if not question.used and question.kind in _SENT)
        return self.notes + [f"step {r.path} of the recorded run: {r.subject} is no longer called" for r in skipped]

    def _answer(self, asked: Question) -> Any:
        kind, request = asked.kind, asked.request
        if kind is entries.StateWritten:
            self._written.add(request.key)
        if kind in (entries.StateWritten, entries.StateRead) and request.key in self._written:
            return None
        if same := self._take((kind, request.digest)):
            self._moved[asked.path] = same.path
            return same.data
        if kind in _SENT and (other := self._take((kind, asked.subject))):
            if changes := "; ".join(differences(_parts(other.request), _parts(request))):
                self.note(f"step {asked.path}: {asked.subject} gets another request (its old reply is used): {changes}")
            self._moved[asked.path] = other.path
            return other.data
        if kind is EffectResult:
            self.note(f"step {asked.path}: {asked.subject} would get a new side effect, taken here as accepted")
            return EffectResult(request.subject, 0, 0, "ok", decode(request.payload))
        if kind in (entries.StateRead, entries.CachePeeked):
            self.note(f"step {asked.path}: the journal lacks this {asked.subject}, so it is taken as empty")
        return None

    def _recorded_path(self, kind: type[Any], step: str) -> str:
        return self._moved.get(step, step) if kind is entries.ChildEnded else step

    def _take(self, key: object) -> Question | None:
        waiting = self._alike[key]
        while waiting:
            question = waiting.popleft()
            if not question.used:
                question.used = True
                return question
        return None


def _parts(request: StepRequest) -> Json:
    return {
        "body": decode(request.payload or b"null"),
        "key": request.key or None,
        "with": decode(request.params or b"{}"),
    }
