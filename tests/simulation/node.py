"""The node that a history runs on, and its conf."""

import tempfile
from functools import cache
from pathlib import Path

from attrs import evolve

from recloser.actors.compiler.python_routes import documents_of
from recloser.ports.store.committer import InlineCommitter
from recloser.ports.store.shard import Shard
from recloser.ports.store.wal_file import WalFile
from recloser.supervision.conf.loader import build, load
from recloser.supervision.rehearsal.fake_time import FakeTimeLoop
from recloser.testing import Refusal, Rehearsal
from tests.harness.confs import faked, write_conf
from tests.simulation import interpreter
from tests.simulation.routes import EFFECTS, LOOKUPS

DEFAULTS = {"deadline_ms": 5000, "breaker": {"consecutive_failures": 4, "open_ms": 3000}}


class ShuffledLoop(FakeTimeLoop):
    def __init__(self, now_s, random):
        super().__init__(lambda: False, now_s)
        self._random = random

    def _run_once(self):
        if len(self._ready) > 1:
            self._random.shuffle(self._ready)
        super()._run_once()


class Node(Rehearsal):
    """Its callbacks run in any order, and its commits take their time, so that a crash loses work."""

    def __init__(self, conf, ports, random):
        self._dice = random
        self._down_s = 0
        self._while_down = None
        self.asked_s = 0
        """When the last command was put to it."""
        super().__init__(conf, ports, seed=random.random())

    @property
    def plant(self):
        return self.supervisor.plants["acme"]

    def crash(self, down_s=0, while_down=None):
        self._down_s = down_s
        self._while_down = while_down
        super().crash()

    def ask(self, operation, **arguments):
        """It waits for a runner that is restarting."""
        for _ in range(100):
            self.asked_s = self.loop.time()
            try:
                return super().ask(operation, **arguments)
            except Refusal as refusal:
                if refusal.problem["code"] != "restarting":
                    raise
            self.advance(20)
        raise AssertionError("the runner did not come back")

    def cases(self):
        self.loop.run_until_complete(self._synced())
        return self.ask("cases", limit=1000)["cases"]

    def input_of(self, case):
        """The name of the input or the tick that the case works for."""
        body = self.plant.store.cases.input(case["case_id"])[0]
        return body if isinstance(body, str) else body.get("scheduled_at") or body["at"][0]

    async def _synced(self):
        await self.shard.synced()

    def _new_loop(self, now_s):
        if self._while_down:
            self._while_down()
        return ShuffledLoop(now_s + self._down_s, self._dice)

    def _new_shard(self, file):
        """Its log is small, so that it often fills."""
        self._wal_file = WalFile(file.with_suffix(".wal"), 16 << 10, sync=False)
        committer = InlineCommitter(lambda _: self._dice.choice([0, 0, 0.002, 0.02]))
        return Shard(file, committer, wal_file=self._wal_file, sync=False)

    def _close_loop(self):
        self._wal_file.close()
        super()._close_loop()


@cache
def _sources():
    with tempfile.TemporaryDirectory() as folder:
        ports = faked(*LOOKUPS) | faked(*EFFECTS, side_effect=True)
        return load(write_conf(folder, ports, defaults=DEFAULTS)).sources


def conf_of(routes, in_python):
    if in_python:
        keys = {name: value for name, value in routes["main"].items() if name != "steps"}
        main = interpreter.MAIN.format(steps=routes["main"]["steps"], keys=keys)
        routes = routes | documents_of("routes/main.py", Path(interpreter.__file__).read_text() + main)
    return build(evolve(_sources(), routes=routes))
