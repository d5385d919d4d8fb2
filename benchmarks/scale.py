"""The reference workload over local ports with 1,000 plants, and over 1,000,000 finished cases."""

import statistics
import time
from contextlib import ExitStack

from benchmarks import filling, rig

PLANTS = 1000
CASES = 1_000_000
ROUNDS = 5
SECONDS = 4
IDLE_S = 10


def measure():
    with ExitStack() as stack:
        empty, wide, full = (stack.enter_context(rig.scratch()) for _ in range(3))
        filling.fill(full / "data", [f"plant_{n}" for n in range(10)], CASES)
        plants = {"base": 10, "wide": PLANTS, "full": 10}
        systems = {
            name: stack.enter_context(rig.Recloser.started(folder, plants=plants[name]))
            for name, folder in zip(plants, (empty, wide, full), strict=True)
        }
        for name, system in systems.items():
            rig.load(system, 30, plants=plants[name], most=2 * PLANTS)
        rounds = [
            {name: rig.load(systems[name], SECONDS, plants=plants[name])[0] for name in plants} for _ in range(ROUNDS)
        ]
        processes = systems["wide"].processes()
        memory_mib, before_s = rig.pss_mib(processes), rig.cpu_s(processes)
        time.sleep(IDLE_S)
        idle_percent = (rig.cpu_s(processes) - before_s) / IDLE_S * 100

    def share(name):
        return round(statistics.median(rates[name] / rates["base"] for rates in rounds), 2)

    return {
        "ten_plants_cases_per_s": round(statistics.median(rates["base"] for rates in rounds)),
        "many_plants": {
            "share_of_rate": share("wide"),
            "pss_mib": memory_mib,
            "idle_cpu_percent": round(idle_percent, 2),
        },
        "full_store": {"share_of_rate": share("full")},
    }
