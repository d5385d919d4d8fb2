"""Disk for a finished case with a 200-byte input and one side effect."""

import os
from contextlib import closing

from benchmarks import rig
from recloser.ports.store.folder import DataFolder
from recloser.ports.store.shard import Shard
from tests.harness.confs import write_conf

CASES = 100_000
PORTS = {"sink": {"type": "benchmarks.workload.local_ports:Receipt", "side_effect": True}}


class _Orders(rig.Recloser):
    async def run(self, session, finding):
        path = f"/v1/plants/{finding['plant_id']}/routes/order?wait=60"
        key = finding["finding_id"]
        order = {"id": key, "note": os.urandom(100).hex()[: 178 - len(key)]}
        async with session.post(path, json=order, headers={"Idempotency-Key": key}) as reply:
            assert (await reply.json())["body"]["status"] == "accepted"
        return {"finding_id": key, "path": rig.workload.EXPECTED}


def _bytes_a_case(plants):
    with rig.scratch() as folder:
        conf = write_conf(folder / "conf", PORTS, {"order": [{"to": "sink"}]}, [f"plant_{n}" for n in range(plants)])
        with rig.start_node(conf, folder / "data") as node:
            _, took = rig.load(_Orders(node), 600, in_flight=64, plants=plants, most=CASES)
            node.stop()
        files = DataFolder(folder / "data").files
        return {
            "in_pages": sum(map(_used_bytes, files)) // len(took),
            "in_files": sum(file.stat().st_size for file in files) // len(took),
        }


def _used_bytes(file):
    with closing(Shard(file)) as shard:
        pages = shard.file.env.stat()
    return pages["psize"] * (pages["branch_pages"] + pages["leaf_pages"] + pages["overflow_pages"])


def measure():
    return {"one_plant": _bytes_a_case(1), "hundred_plants": _bytes_a_case(100)}
