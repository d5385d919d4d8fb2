"""What calls cost while they wait on a slow service, and how soon an open breaker answers."""

import asyncio
import resource
import statistics
import threading

from benchmarks import rig
from tests.harness.confs import write_conf
from tests.harness.node import until
from tests.harness.service import Service

WAITING = 2000
REJECTIONS = 2000
ROUNDS = 5


def _footprint(node):
    processes = node.processes()
    return {"threads": sum(process.num_threads() for process in processes), "pss_mib": rig.pss_mib(processes)}


def _waiting(node, service):
    """One case a call, and the service answers none until it holds them all."""
    released = threading.Event()

    async def held(_):
        while not released.is_set():
            await asyncio.sleep(0.5)

    node.submit("one", {}, wait=30)
    idle = _footprint(node)
    service.on("/slow", held)
    service.received.clear()
    cases = [node.submit("one", {}) for _ in range(WAITING)]
    until(lambda: len(service.received) >= WAITING, 60)
    figures = {"calls_at_once": len(service.received), "idle": idle, "while_waiting": _footprint(node)}
    released.set()
    return figures | {"completed": sum(node.case(case, wait=60)["state"] == "terminal" for case in cases)}


def _rejection_ms(node):
    """A case's whole time, divided by its calls in a row: an upper bound, with the journal and the catch in it."""

    def one_case():
        if node.submit("many", [0] * REJECTIONS, wait=60)["body"] != "breaker_open":
            raise RuntimeError("the breaker let a call through")

    node.post("/v1/plants/acme/breakers/slow/open")
    return round(statistics.median(rig.seconds_of(one_case) for _ in range(ROUNDS)) * 1000 / REJECTIONS, 4)


def measure():
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    caught = {"do_try": {"steps": [{"to": "slow"}], "catch": [{"steps": [{"set_body": "error.code"}]}]}}
    routes = {"one": [{"to": "slow"}], "many": [{"split": {"expression": "body", "steps": [caught]}}]}
    with rig.scratch() as folder, Service() as service:
        ports = {"slow": service.entry("/slow", max_in_flight=WAITING, deadline_ms=300_000, max_attempts=1)}
        conf = write_conf(folder / "conf", ports, routes, {"acme": {"max_concurrent_cases": WAITING}})
        with rig.start_node(conf, folder / "data") as node:
            return _waiting(node, service) | {"open_breaker_ms": _rejection_ms(node)}
