"""Connections to the fleet's PostgreSQL. Each statement is a transaction of its own, and has a time limit."""

import asyncio
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import Diagnostic

from recloser.actors.model.errors import RecloserError

Row = tuple[Any, ...]
Values = Sequence[Any] | Mapping[str, Any]

SLOW_WORK_S = 30
"""The time limit of a statement that no lease depends on."""

_DEFAULTS = {
    "application_name": "recloser",
    "target_session_attrs": "read-write",
    "connect_timeout": "2",
    "keepalives_idle": "5",
    "tcp_user_timeout": "10000",
}
_SESSION = """
    SET search_path = recloser;
    SET statement_timeout = '60s';
    SELECT set_config('synchronous_commit', CASE WHEN setting = 'remote_apply' THEN setting ELSE 'on' END, false)
    FROM current_setting('synchronous_commit') AS setting
"""
"""`synchronous_commit` is set even if it is right, or the session would follow a later change of the server's."""
_NO_FSYNC = "its `fsync` is off, so a power cut there would lose accepted work; set `fsync = on`, and reload PostgreSQL"
_WAIT_CUT_SHORT = "57014", "57P01"
"""The server warns with one of these, and reports success, when it gives up waiting for its synchronous standby."""


class DatabaseDown(RecloserError, OSError):
    """A statement failed, or its answer did not come. It may have been committed all the same."""


class _Connection:
    def __init__(self, raw: psycopg.AsyncConnection[Row]) -> None:
        self.raw = raw
        self._is_unconfirmed = False
        raw.add_notice_handler(self._noticed)

    def _noticed(self, notice: Diagnostic) -> None:
        self._is_unconfirmed |= notice.sqlstate in _WAIT_CUT_SHORT

    async def run(self, sql: str, values: Values | None, within_s: float) -> list[Row]:
        timer = asyncio.get_running_loop().call_later(within_s, self.cut)
        try:
            cursor = await self.raw.execute(sql, values, binary=values is not None)
            rows = await cursor.fetchall() if cursor.rownumber is not None else []
        finally:
            timer.cancel()
        if self._is_unconfirmed:
            raise psycopg.OperationalError("the synchronous standby did not confirm a commit")
        return rows

    async def require_fsync(self, within_s: float) -> None:
        if await self.run("SHOW fsync", None, within_s) != [("on",)]:
            raise psycopg.OperationalError(_NO_FSYNC)

    def cut(self) -> None:
        """Cancelling a statement needs a server that answers. This does not."""
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self.raw.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)


class Database:
    """Belongs to one event loop. It connects when it needs to, and keeps up to `connections` open."""

    def __init__(self, url: str, connections: int = 1, *, only_reads: bool = False) -> None:
        """Unless it `only_reads`, each new connection checks `fsync`, since a failover leads to another server."""
        self._only_reads = only_reads
        self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        self._turns = asyncio.Semaphore(connections)
        self._idle: list[_Connection] = []
        self._open: WeakSet[_Connection] = WeakSet()

    async def run(self, sql: str, values: Values | None = (), within_s: float = SLOW_WORK_S) -> list[Row]:
        """With None for `values`, `sql` may hold several statements, which are then one transaction."""
        async with self._turns:
            connection = self._idle.pop() if self._idle else None
            try:
                if connection is None:
                    connection = _Connection(await psycopg.AsyncConnection.connect(autocommit=True, **self._settings))
                    self._open.add(connection)
                    await connection.run(_SESSION, None, within_s)
                    if not self._only_reads:
                        await connection.require_fsync(within_s)
                rows = await connection.run(sql, values, within_s)
            except psycopg.Error as error:
                if connection:
                    await connection.raw.close()
                await self.close()  # the others most likely lead to the same lost server
                raise DatabaseDown(str(error).strip().partition("\n")[0]) from None
            self._idle.append(connection)
            return rows

    def cut(self) -> None:
        """Fails the statements that are under way, for a caller who knows that their server is lost."""
        for connection in self._open:
            connection.cut()

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().raw.close()
