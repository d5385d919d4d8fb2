"""Group commit through the fleet's log. A batch is in PostgreSQL before it is in LMDB, or anyone hears of it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import cache
from itertools import islice
from typing import Any, cast

from recloser.ports.store.committer import Committer

from .database import Database, DatabaseDown
from .lease import Lease
from .replica import Entry, Replica

log = logging.getLogger("recloser")

SLOW_S = 0.1
"""After a round has taken this long, the other plants' next round starts beside it."""
PLANTS_PER_STATEMENT = 64
APPEND_S = 10
_RETRY_S = 0.1

FENCE = "plants.lease = batch.lease AND plants.epoch = batch.epoch AND plants.stamp IN (batch.parent, batch.stamp)"
"""The writer still owns the plant, and this commit follows the last one, or is the last one."""


@cache
def _append_sql(plants: int) -> str:
    """Gives each plant whose row was not locked, and whether its commit is in the log.

    Sending it again is how an append with no answer is looked up. A read would not do: it can see a commit that the
    synchronous standby does not have yet, while a write waits until it does.
    """
    row = "(%b::text, %b::text, %b::bigint, %b::bigint, %b::bytea, %b::bytea, %b::boolean, %b::bytea)"
    rows = ", ".join([row] * plants)
    return f"""
        WITH batch (plant, lease, epoch, number, parent, stamp, has_cases, data) AS (VALUES {rows}),
        locked AS (SELECT id FROM plants WHERE id IN (SELECT plant FROM batch) FOR NO KEY UPDATE SKIP LOCKED),
        owned AS (
            UPDATE plants
            SET head = number, stamp = batch.stamp, log_bytes = log_bytes + length(data),
                has_data = has_data OR has_cases
            FROM batch JOIN locked ON locked.id = batch.plant
            WHERE plants.id = batch.plant AND {FENCE}
            RETURNING plants.id
        ),
        logged AS (
            INSERT INTO log SELECT plant, number, parent, stamp, data FROM batch JOIN owned ON owned.id = batch.plant
            ON CONFLICT DO NOTHING
        )
        SELECT id, id IN (SELECT id FROM owned) FROM locked
    """


class LogCommitter(Committer):
    def __init__(
        self,
        database: Database,
        lease: Lease,
        linger_s: Callable[[int], float],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        super().__init__(linger_s)
        self._database = database
        self._lease = lease
        self._spawn = spawn
        self._appending: set[Replica] = set()

    def _begin(self) -> None:
        self._timer = None
        self._waiters = 0
        self._last_batch = 0
        entries = {}
        for replica in cast(list[Replica], list(self._dirty)):
            if replica.down:
                replica.abandon(replica.down)
                self.skip(replica)
            elif replica not in self._appending:
                self.skip(replica)
                self._last_batch += replica.seal()
                entries[replica] = replica.entry()
        if entries:
            self._appending.update(entries)
            self._round = list(entries)
            self._spawn(self._commit(entries, self._round))

    async def _commit(self, entries: dict[Replica, Entry], this_round: object) -> None:
        """Tries until each batch is in the log or is refused, or its plant is given up with the lease."""
        timer = asyncio.get_running_loop().call_later(SLOW_S, self._go_on, this_round)
        while entries:
            sent = dict(islice(entries.items(), PLANTS_PER_STATEMENT))
            answers = await self._append(sent)
            for replica in sent:
                if replica.plant_id in answers or replica.down:
                    del entries[replica]
                    self._appending.remove(replica)
                    self._settle(replica, answers.get(replica.plant_id, False))
            if len(answers) < len(sent):
                self._go_on(this_round)
                await asyncio.sleep(_RETRY_S)
        timer.cancel()
        self._go_on(this_round)

    async def _append(self, entries: dict[Replica, Entry]) -> dict[str, bool]:
        values: list[object] = []
        for replica, entry in entries.items():
            values += replica.plant_id, self._lease.id, replica.epoch, *entry
        try:
            return dict(await self._database.run(_append_sql(len(entries)), values, APPEND_S))
        except DatabaseDown as error:
            if self._lease.is_good:
                log.warning("a commit will be sent to PostgreSQL again: %s", error)
            return {}

    def _settle(self, replica: Replica, is_logged: bool) -> None:
        if is_logged:
            replica.logged()
        else:
            replica.abandon("this node no longer owns the plant")

    def _go_on(self, finished_round: object) -> None:
        if self._round is finished_round:
            self._round = []
        if self._dirty and not self._round:
            self._schedule()
