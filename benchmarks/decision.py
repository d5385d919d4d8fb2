"""The whole decision route on its embedded ports, with each card synced to disk."""

import json
import time

from benchmarks import rig
from recloser.supervision.cli.options import SAMPLE_CONF
from tests.harness.node import cli

PLANTS = [f"plant_{number}" for number in range(10)]
BATCH = 250


def measure(findings=10_000):
    kinds = [json.loads(line) for line in (SAMPLE_CONF / "samples/findings.ndjson").read_text().splitlines()[:4]]
    batches = [
        (
            plant := PLANTS[start // BATCH % len(PLANTS)],
            _batch(kinds, plant, range(start, min(start + BATCH, findings))),
        )
        for start in range(0, findings, BATCH)
    ]
    with rig.scratch() as folder:
        cli("init", folder / "conf", *(f"--plant={plant}" for plant in PLANTS))
        with rig.start_node(folder / "conf", folder / "data") as node:
            began_s, cpu_before_s = time.perf_counter(), rig.cpu_s(node.processes())
            accepted = [node.post(f"/v1/plants/{plant}/findings", data)["results"] for plant, data in batches]
            for cases in accepted:
                order = {"case_ids": [case["case_id"] for case in cases]}
                done = node.post(f"/v1/plants/{cases[0]['plant_id']}/cases/lookup?wait=60", order)["cases"]
                assert all(case["decision"] == "emit" and not case["degraded"] for case in done)
            seconds, cpu_s = time.perf_counter() - began_s, rig.cpu_s(node.processes()) - cpu_before_s
        assert len(list(folder.glob("data/cards/*/*/prescription.json"))) == findings
    return {"findings_per_s": round(findings / seconds), "cpu_ms_per_finding": round(cpu_s / findings * 1000, 2)}


def _batch(kinds, plant, numbers):
    return json.dumps([kinds[n % len(kinds)] | {"finding_id": f"f-{n}", "plant_id": plant} for n in numbers]).encode()
