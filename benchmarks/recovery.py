"""From `kill -9` of a worker to its 50 cases in flight being done, beside Restate if it is installed."""

import asyncio
import os
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks import rig, workload
from tests.harness.node import is_alive, until
from tests.harness.service import Service

ROUNDS = 5
CASES = 50


@contextmanager
def _recloser_killed(system):
    os.kill(system.node.actor("plant_0")["pid"], signal.SIGKILL)
    yield


@contextmanager
def _restate_killed(system):
    """Nothing supervises its Python service, so that is started again at once, as an init system would."""
    app = next(found for found in system.processes() if "granian" in " ".join(found.cmdline()))
    command, env, family = app.cmdline(), app.environ(), [app, *app.children(recursive=True)]
    os.killpg(app.pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, family)))
    with rig.process(*command, port=int(command[command.index("--port") + 1]), env=env):
        yield


def _round(system_class, killed):
    async def reply(got):
        if got.path == "/calculator" and len(service.at(got.path)) <= CASES:
            await asyncio.Event().wait()
        return workload.work(got.path[1:], got.json)

    with rig.scratch() as folder, Service() as service, ThreadPoolExecutor() as pool:
        for step in workload.STEPS:
            service.on(f"/{step}", reply)
        with system_class.started(folder, service.url("")) as system:
            loading = pool.submit(rig.load, system, 60, in_flight=CASES, plants=1, most=CASES)
            until(lambda: len(service.at("/calculator")) == CASES)
            time.sleep(0.1)  # for both systems to commit the three steps before it
            calls, began = len(service.received), time.perf_counter()
            with killed(system):
                loading.result()
                took_s = time.perf_counter() - began
    return {"kill_to_done_s": round(took_s, 3), "calls_a_case_after": (len(service.received) - calls) / CASES}


def measure():
    systems = {"recloser": (rig.Recloser, _recloser_killed)}
    if rig.RESTATE_SERVER:
        systems["restate"] = rig.Restate, _restate_killed
    rounds = [{name: _round(*system) for name, system in systems.items()} for _ in range(ROUNDS)]
    return {
        name: {key: statistics.median(one[name][key] for one in rounds) for key in rounds[0][name]} for name in systems
    }
