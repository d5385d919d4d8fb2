"""The reference workload over local and HTTP ports, beside Restate if it is installed."""

import os
import statistics
from pathlib import Path

from benchmarks import chart, rig

ROUNDS = 3
SECONDS = 6
LONE_CASES = 1000
VARIANTS = {  # whether the ports are HTTP, and how many plants get cases
    "local_ports": (False, 10),
    "http_ports": (True, 10),
    "local_ports_one_plant": (False, 1),
    "http_ports_one_plant": (True, 1),
}


def _round(system_class, over_http, plants):
    with rig.scratch() as folder, rig.stub(over_http) as stub_url, system_class.started(folder, stub_url) as system:
        rig.load(system, 30, in_flight=1, plants=plants, most=1)
        idle_mib = rig.pss_mib(system.processes())
        rig.load(system, 1, in_flight=10, plants=plants, most=100)
        _, alone = rig.load(system, 12, in_flight=1, plants=plants, most=LONE_CASES)
        before_s = rig.cpu_s(system.processes())
        rate, took = rig.load(system, SECONDS, plants=plants)
        cpu_ms = (rig.cpu_s(system.processes()) - before_s) / len(took) * 1000
    return {
        "cases_per_s": round(rate),
        "cpu_ms_a_case": round(cpu_ms, 2),
        "alone_p50_ms": rig.percentile_ms(alone, 50),
        "alone_p99_ms": rig.percentile_ms(alone, 99),
        "idle_pss_mib": idle_mib,
    }


def measure():
    systems = {"recloser": rig.Recloser} | ({"restate": rig.Restate} if rig.RESTATE_SERVER else {})
    figures = {}
    for variant, (over_http, plants) in VARIANTS.items():
        rounds = [{name: _round(system, over_http, plants) for name, system in systems.items()} for _ in range(ROUNDS)]
        figures[variant] = medians = {
            name: {key: statistics.median(one[name][key] for one in rounds) for key in rounds[0][name]}
            for name in systems
        }
        if "restate" in medians:
            medians["ratio"] = {
                key: round(ours / medians["restate"][key], 2) for key, ours in medians["recloser"].items()
            }
    if "restate" in systems and (target := os.environ.get("CHART")):
        Path(target).write_text(chart.svg(figures))
    return figures
