"""Queues a case for a route each time that its schedule falls due."""

import asyncio
from datetime import UTC, datetime

from recloser.actors import intake
from recloser.actors.alerts import raise_alert
from recloser.actors.cases import new_id
from recloser.actors.plant import Plant
from recloser.actors.routes import Route
from recloser.actors.run import Switchboard
from recloser.actors.store import StoreDown
from recloser.actors.values import encode

CATCH_UP_MS = 3_600_000
"""A scheduled run that was missed while the node was down is made up for if it is at most this old."""


class Schedules:
    def __init__(self, plant: Plant, runner: Switchboard) -> None:
        self._plant, self._runner = plant, runner
        self._tasks: list[asyncio.Task[None]] = []
        self.reconfigured()

    def reconfigured(self) -> None:
        self.close()
        scheduled = [route for route in self._plant.conf.routes.values() if route.schedule]
        self._tasks = [asyncio.create_task(_keep(self._plant, route, self._runner)) for route in scheduled]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()


async def _keep(plant: Plant, route: Route, runner: Switchboard) -> None:
    clock, notes = plant.host.clock, plant.store.table("plant")
    assert route.schedule
    try:
        after_ms = max(notes.get(f"schedule {route.name}") or clock.wall_ms(), clock.wall_ms() - CATCH_UP_MS)
        while upcoming := route.schedule(plant.conf.settings, datetime.fromtimestamp(after_ms / 1000, UTC)):
            after_ms = max(after_ms + 1, int(upcoming[0].timestamp() * 1000))
            while (left_ms := after_ms - clock.wall_ms()) > 0:
                await asyncio.sleep(min(left_ms, 60_000) / 1000)
            item = intake.Item(new_id(), encode(upcoming[1]), f"schedule {after_ms}")
            if not (receipt := intake.accept(plant, route.name, item, {})).duplicate:
                runner.offer(receipt.case)
            notes.put(f"schedule {route.name}", after_ms)
    except StoreDown:
        pass
    except Exception as error:
        raise_alert(plant, "schedule", route.name, f"the schedule of route {route.name} has stopped: {error!r}")
