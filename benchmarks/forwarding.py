"""The reference workload sent to its plants' own node, and to another that forwards it. Both share this machine."""

import statistics

from benchmarks import rig
from tests.harness.fleet import KEY
from tests.harness.node import Node, until

ROUNDS = 3
SECONDS = 4


def _round(system):
    _, alone = rig.load(system, 8, in_flight=1, most=300)
    return {"cases_per_s": round(rig.load(system, SECONDS)[0]), "alone_p50_ms": rig.percentile_ms(alone, 50)}


def measure():
    with rig.scratch() as folder:
        conf, join = rig.reference_conf(folder / "conf"), ("--join", f"127.0.0.1:{rig.free_port()}")
        env = rig.ENV | {"RECLOSER_CLUSTER_KEY": KEY}
        with (
            Node(conf, folder / "a", "--node", "a", "--lead", *join, workers=2, env=env) as owner,
            Node(conf, folder / "b", "--node", "b", *join, env=env) as other,
        ):
            until(lambda: sum(len(row["plants"]) for row in other.get("/v1/nodes")) == 10)
            systems = {"direct": rig.Recloser(owner), "forwarded": rig.Recloser(other)}
            rounds = [{name: _round(system) for name, system in systems.items()} for _ in range(ROUNDS)]
    return {
        name: {key: statistics.median(one[name][key] for one in rounds) for key in rounds[0][name]} for name in systems
    }
