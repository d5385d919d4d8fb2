"""How cost grows with a body's size, a batch's length and a port's isolation, over HTTP, the CLI and Python."""

import json
import time

from benchmarks import rig
from recloser import PortActor, ok
from recloser.testing import run_route
from tests.harness.confs import write_conf
from tests.harness.node import cli

BODY_BYTES = (100, 10_000, 100_000, 1_000_000)
BATCH_ITEMS = (1000, 10_000)
LONE_CASES = 100


class BlockingEcho(PortActor):
    def handle(self, call):
        return ok(call.body)


def _body(size):
    return json.dumps(["x" * 96] * (size // 100)).encode()


def _lone_ms(node, route, body):
    return rig.percentile_ms([rig.seconds_of(lambda: _ended(node, route, body)) for _ in range(LONE_CASES)], 50)


def _ended(node, route, body):
    assert node.submit(route, body, wait=60)["outcome"] == "completed"


def _items(count):
    return "".join(json.dumps({"n": n, "text": "x" * 1000}) + "\n" for n in range(count))


def _batch_per_s(node, route, count):
    began = time.perf_counter()
    results = node.post(f"/v1/plants/acme/routes/{route}?batch=true&wait=60", _items(count).encode())["results"]
    assert [case["outcome"] for case in results] == ["completed"] * count
    return round(count / (time.perf_counter() - began))


def _command_s(count, *command):
    began = time.perf_counter()
    done = cli(*command, "-", "--route", "in_worker", stdin=_items(count), env=rig.ENV)
    assert f"{count} completed" in done.stdout, done.stderr
    return round(time.perf_counter() - began, 2)


def measure():
    ports = {"in_worker": {"type": "benchmarks.segments:Echo"}, "isolated": {"type": f"{__name__}:BlockingEcho"}}
    with rig.scratch() as folder:
        conf = write_conf(folder / "conf", ports, {name: [{"to": name}] for name in ports})
        with rig.start_node(conf, folder / "data") as node:
            figures = {
                "lone_p50_ms": {
                    name: {size: _lone_ms(node, name, _body(size)) for size in BODY_BYTES} for name in ports
                },
                "batch_cases_per_s": {name: {n: _batch_per_s(node, name, n) for n in BATCH_ITEMS} for name in ports},
                "submit_wait_s": {n: _command_s(n, "submit", "--wait", "--data", node.data) for n in BATCH_ITEMS},
            }
        figures["run_s"] = {n: _command_s(n, "run", "--conf", conf, "--data", folder / f"run{n}") for n in BATCH_ITEMS}
        figures["demo_s"] = round(rig.seconds_of(lambda: cli("run", "--data", folder / "demo").check_returncode()), 2)
        rehearsals = [rig.seconds_of(lambda: run_route(conf, "in_worker", 1)) for _ in range(20)]
    return figures | {"run_route_p50_ms": rig.percentile_ms(rehearsals, 50)}
