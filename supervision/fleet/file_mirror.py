"""Makes `write_durably` wait for PostgreSQL as well as for the disk, in every process of a fleet's node."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from .database import Database
from .files import STREAMS, PlantFiles, plant_of
from .membership import Membership

_CONNECTIONS = 2


class FileMirror:
    """Its callers block, on any thread, so it has a loop of its own. Each process starts that at its first file."""

    def __init__(self, membership: Membership, data: Path) -> None:
        self._membership = membership
        self._data = data
        self._starting = threading.Lock()
        self._started: tuple[asyncio.AbstractEventLoop, Database] | None = None

    def written(self, path: Path) -> None:
        self._pass_on(PlantFiles.upload, path)

    def removed(self, path: Path) -> None:
        self._pass_on(PlantFiles.delete, path)

    def _pass_on(self, change: Callable[[PlantFiles, str], Coroutine[Any, Any, None]], path: Path) -> None:
        if plant_id := plant_of(self._data, path):
            loop, database = self._start()
            name = os.path.relpath(path, self._data)
            # Any node takes an upload, under a new name.
            run = None if name.startswith(STREAMS) else self._membership.run
            files = PlantFiles(database, self._data, plant_id, run)
            asyncio.run_coroutine_threadsafe(change(files, name), loop).result()

    def _start(self) -> tuple[asyncio.AbstractEventLoop, Database]:
        with self._starting:
            if self._started is None:
                self._started = asyncio.new_event_loop(), Database(self._membership.database_url, _CONNECTIONS)
                threading.Thread(target=self._started[0].run_forever, daemon=True).start()
            return self._started
