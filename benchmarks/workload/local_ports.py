"""The five steps as local ports."""

import attrs

from benchmarks.workload import work
from recloser import PortActor, ok


class Step(PortActor):
    @attrs.frozen
    class Settings:
        step: str

    async def handle(self, call):
        return ok(work(self.settings.step, call.body))


class Receipt(PortActor):
    """Answers a side effect as a service usually does, with an id."""

    async def handle(self, call):
        return ok({"id": call.idempotency_key[:16], "status": "accepted"})
