"""Start-up time and memory with 1,000,000 cases queued, and then parked; and their backup, restore and pruning."""

import time

from benchmarks import rig
from tests.harness.confs import write_conf
from tests.harness.node import cli, until

CASES = 1_000_000
BATCH = 5000
PATIENCE_S = 3600

REFUSING_PORT = """
    from recloser import PortActor, non_retryable

    class Forbidden(PortActor):
        async def handle(self, call):
            return non_retryable("http_403", "so that the case parks", status=403)
"""


def _own_mib(node):
    """Proportional set size, without the store's mapped files, which the kernel drops at will."""
    maps = (mapping for process in node.processes() for mapping in process.memory_maps())
    return round(sum(mapping.pss for mapping in maps if not mapping.path.endswith(".mdb")) / 2**20, 1)


def _counts(node):
    return node.get("/v1/plants")[0]["counts"]


def _restarted(node):
    node.kill()
    start_s = rig.seconds_of(node.start)
    time.sleep(1)
    return {"start_s": round(start_s, 2), "own_mib": _own_mib(node)}


def _command_s(*arguments):
    return round(rig.seconds_of(lambda: cli(*arguments, timeout=PATIENCE_S).check_returncode()), 2)


def _until_all(node, counted):
    peak_mib = 0

    def all_are():
        nonlocal peak_mib
        time.sleep(0.5)
        peak_mib = max(peak_mib, _own_mib(node))
        return _counts(node).get(counted) == CASES

    node.post("/v1/plants/acme/resume")
    return {"s": round(rig.seconds_of(lambda: until(all_are, PATIENCE_S)), 1), "peak_own_mib": peak_mib}


def measure():
    ports = {"sink": {"type": "refusing:Forbidden", "side_effect": True}}
    with rig.scratch() as folder:
        conf = write_conf(folder / "conf", ports, {"r": [{"to": "sink"}]}, files={"refusing.py": REFUSING_PORT})
        with rig.start_node(conf, folder / "data") as node:
            node.post("/v1/plants/acme/pause")
            figures = {"cases": CASES, "idle": _restarted(node)}
            for first in range(0, CASES, BATCH):
                items = [{"n": n, "text": "." * 200} for n in range(first, min(CASES, first + BATCH))]
                node.post("/v1/plants/acme/routes/r?batch=true", items)
            if _counts(node)["queued"] != CASES:
                raise RuntimeError(f"not every case was accepted: {_counts(node)}")
            figures |= {"after_intake_own_mib": _own_mib(node), "queued": _restarted(node)}
            figures["backup_s"] = _command_s("backup", folder / "backup", "--data", node.data)
            figures["backup_mib"] = round(sum(file.stat().st_size for file in folder.glob("backup/store/*")) / 2**20)
            figures["verify_s"] = _command_s("verify", folder / "backup")
            figures["parking"] = _until_all(node, "parked")
            figures["parked"] = _restarted(node)
        figures["restore_s"] = _command_s("restore", folder / "backup", "--data", folder / "restored")
        write_conf(conf, ports, plants={"acme": {"mode": "shadow"}})
        with rig.start_node(conf, folder / "restored") as node:
            figures["resume_to_done"] = _until_all(node, "terminal")
            figures["prune_s"] = _command_s("prune", "--older-than", "0", "--data", node.data)
    return figures
