"""The admin commands' times, from start to exit, with 1,000,000 cases in 1,000 plants."""

import statistics
from functools import partial

from benchmarks import rig
from benchmarks.filling import fill
from tests.harness.node import cli


def measure(cases=1_000_000, plants=1000, repeats=9):
    with rig.scratch() as folder:
        data = folder / "data"
        case_id = fill(data, [f"plant_{n}" for n in range(plants)], cases)
        reads = {
            "status": ["status"],
            "cases_list": ["cases", "list"],
            "cases_list_failed": ["cases", "list", "--state", "failed_infra"],
            "cases_show": ["cases", "show", case_id],
        }

        def timed():
            return {name: _median_ms([*command, "--data", data], repeats) for name, command in reads.items()}

        figures = {"cases": cases, "plants": plants, "help_ms": _median_ms(["--help"], repeats), "stopped_ms": timed()}
        with rig.start_node(rig.reference_conf(folder / "conf", plants=plants), data) as node:
            assert node.get("/v1/status")["counts"]["terminal"] > cases * 0.98
            figures["running_ms"] = timed()
            figures["scrape_ms"] = round(rig.seconds_of(partial(node.get, "/metrics")) * 1000)
        return figures


def _median_ms(command, repeats):
    return round(
        statistics.median(rig.seconds_of(lambda: cli(*command).check_returncode()) for _ in range(repeats)) * 1000
    )
