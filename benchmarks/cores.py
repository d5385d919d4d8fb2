"""What 16 cores would reach: a projection from each process's CPU time a case, measured here.

A node with all the gateways and workers that 16 cores get by default shows how evenly the work is spread. But on a
small machine each of its processes has so few cases that few share a frame or a commit, so its costs give only a floor.
For the projection, each kind is measured while it is busy and has all its peers: one gateway in front of every worker,
and two workers behind every gateway.

The projection takes it that a core is as fast there as here, that the disk keeps up, and that clients run elsewhere.
"""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from benchmarks import rig
from recloser.supervision.cli.serve import default_gateways
from tests.harness.node import Node, until

CORES = 16
GATEWAYS = default_gateways(CORES)
MULTIPLIED = "gateway", "worker"
PLANTS_PER_WORKER = 10
IN_FLIGHT = CORES * rig.IN_FLIGHT // 2
"""As many for each core as the reference suite has on two."""
NO_SWEEPS = {"gateway": {"stall_ms": 600_000}}
"""With these settings, no gateway asks a client to connect again."""
ROUNDS = 3
SECONDS = 8
MOST_UNSHARED = 0.03
"""The share of a case's CPU time that processes which are not multiplied may take. At 1/16 they are the limit."""


@contextmanager
def _started(gateways, workers, **settings):
    with rig.scratch() as folder:
        conf = rig.reference_conf(folder / "conf", plants=workers * PLANTS_PER_WORKER)
        registry = conf / "registry.yaml"
        registry.write_text(json.dumps(json.loads(registry.read_text()) | settings))
        with Node(conf, folder / "data", "--gateways", gateways, workers=workers, env=rig.ENV) as node:
            yield rig.Recloser(node), _by_kind(node)


def _by_kind(node):
    rows = node.get("/v1/tree")
    kinds = {kind: [psutil.Process(row["pid"]) for row in rows if row["kind"] == kind] for kind in MULTIPLIED}
    multiplied = kinds["gateway"] + kinds["worker"]
    return kinds | {"single": [process for process in node.processes() if process not in multiplied]}


def _idle_shares(processes):
    """The share of a core that each takes with no load, for heartbeats and timers. That does not grow with the rate."""
    before_s = {process: rig.cpu_s([process]) for process in processes}
    time.sleep(SECONDS)
    return {process: (rig.cpu_s([process]) - before_s[process]) / SECONDS for process in processes}


class _Counted:
    """A system under load, with the number of cases that it has run so far."""

    def __init__(self, system):
        self._system = system
        self.url = system.url
        self.headers = system.headers
        self.cases = 0

    async def run(self, session, finding):
        result = await self._system.run(session, finding)
        self.cases += 1
        return result


def _costs_us(gateways, workers, in_flight):
    """Each process's CPU microseconds for each case that the whole node ran, by kind and then by round.

    The rounds are parts of one run, so that they hold neither the clients' connecting nor the last slow cases.
    """
    rounds = {kind: [] for kind in MULTIPLIED}
    with _started(gateways, workers) as (system, kinds), ThreadPoolExecutor() as pool:
        counted = _Counted(system)
        seconds = (ROUNDS + 1) * SECONDS + 1
        load = pool.submit(rig.load, counted, seconds, in_flight, workers * PLANTS_PER_WORKER)
        time.sleep(SECONDS)
        for _ in range(ROUNDS):
            cases_before = counted.cases
            before_s = {process: rig.cpu_s([process]) for kind in MULTIPLIED for process in kinds[kind]}
            time.sleep(SECONDS)
            cases = counted.cases - cases_before
            for kind in MULTIPLIED:
                rounds[kind].append([(rig.cpu_s([one]) - before_s[one]) / cases * 1e6 for one in kinds[kind]])
        load.result()
    return rounds


def _total_us(rounds):
    return round(statistics.median(sum(costs) for costs in rounds))


def _busiest_share(rounds):
    return statistics.median(max(costs) / sum(costs) for costs in rounds)


def _clients_of(gateway, url):
    port = int(url.rpartition(":")[2])
    return sum(found.laddr.port == port and bool(found.raddr) for found in gateway.net_connections())


def _unshared_us(system, kinds, idle_shares):
    """What the processes that are not multiplied spend on a case, beyond what they spend when idle.

    The first gateway counts among them here: it is stopped while the clients connect, so the others take the cases.
    """
    first, *others = kinds["gateway"]
    groups = {"first_gateway": [first], "launcher_and_node_supervisor": kinds["single"]}
    before_s = {name: rig.cpu_s(processes) for name, processes in groups.items()}

    def resume_once_connected():
        try:
            until(lambda: sum(_clients_of(gateway, system.url) for gateway in others) >= rig.IN_FLIGHT, 4)
        finally:
            first.resume()

    first.suspend()
    with ThreadPoolExecutor() as pool:
        resumed = pool.submit(resume_once_connected)
        rate, took = rig.load(system, SECONDS)
        resumed.result()
    figures = {}
    for name, processes in groups.items():
        idle_s = sum(idle_shares[process] for process in processes) * len(took) / rate
        figures[name] = round((rig.cpu_s(processes) - before_s[name] - idle_s) / len(took) * 1e6, 1)
    return figures


def _projection(costs_us, unshared_us, whole):
    """No process can use more than a core, so the busiest of each kind is a limit too."""
    limits = {
        "all_cores": CORES * 1e6 / (sum(costs_us.values()) + unshared_us),
        "busiest_gateway": 1e6 / (costs_us["gateway"] * _busiest_share(whole["gateway"])),
        "busiest_worker": 1e6 / (costs_us["worker"] * _busiest_share(whole["worker"])),
    }
    return {"cases_per_s": round(min(limits.values())), "limits": {name: round(rate) for name, rate in limits.items()}}


def measure():
    with _started(GATEWAYS, 2, **NO_SWEEPS) as (system, kinds):
        unshared = _unshared_us(system, kinds, _idle_shares(system.processes()))
    whole = _costs_us(GATEWAYS, CORES, IN_FLIGHT)
    busy_us = {
        "gateway": _total_us(_costs_us(1, CORES, IN_FLIGHT // GATEWAYS)["gateway"]),
        "worker": _total_us(_costs_us(GATEWAYS, 2, 2 * IN_FLIGHT // CORES)["worker"]),
    }
    whole_us = {kind: _total_us(whole[kind]) for kind in MULTIPLIED}
    unshared_us = max(0, sum(unshared.values()))
    if unshared_us > MOST_UNSHARED * sum(busy_us.values()):
        raise RuntimeError(f"the processes that are not multiplied work for each case: {unshared}")
    return {
        "node": {"cores": CORES, "gateways": GATEWAYS, "workers": CORES},
        "measured_cpu_us_a_case": {"busy": busy_us, "whole_node_here": whole_us, "not_multiplied": unshared},
        "projection": _projection(busy_us, unshared_us, whole),
        "projected_floor": _projection(whole_us, unshared_us, whole),
    }
