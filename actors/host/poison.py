"""Finds a case that kills its worker, without blaming those that ran beside it.

After a death, each lease is committed with a strike, which is taken back when the run ends. The case in whose code the
crash marker saw the worker die gets more. Should that name nobody, cases with many strikes run one at a time.
"""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext

from ..model.cases import Case

MARKED_STRIKES = 3
SUSPECT_STRIKES = 6
POISON_STRIKES = 10


class PoisonDetector:
    """One for each worker."""

    def __init__(self) -> None:
        self.marked_case = ""
        """The case that the crash marker named."""
        self._leased: set[str] = set()
        """Their latest strike is this process's own, so a runner's restart adds none."""
        self._alone = asyncio.Lock()

    def is_poison(self, case: Case) -> bool:
        if case.id == self.marked_case:
            self.marked_case = ""
            case.strikes += MARKED_STRIKES
        return case.strikes >= POISON_STRIKES and case.id not in self._leased

    def turn(self, case: Case) -> AbstractAsyncContextManager[None]:
        return self._alone if case.strikes >= SUSPECT_STRIKES else nullcontext()

    def lease(self, case: Case) -> None:
        if case.id not in self._leased or not case.strikes:
            case.strikes += 1
        self._leased.add(case.id)

    def clear_strikes(self, case: Case) -> None:
        case.strikes = 0
        self._leased.discard(case.id)
