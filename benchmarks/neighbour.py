"""One plant's latency while another, on the same worker, floods the node and has every port hang."""

import asyncio
import itertools
import json
import multiprocessing
import socket
from contextlib import contextmanager

import aiohttp
import uvloop

from benchmarks import rig, workload
from tests.harness.node import Node, until

SECONDS = 10
FLOODS = {"single_items": (rig.IN_FLIGHT, 1), "batches": (8, 1000)}
"""Requests in flight, and items in each."""
TARGET_RATIO, TARGET_MS = 3, 50


def _flood(url, token, lanes, items, sent):
    body = "\n".join(json.dumps(workload.finding(f"noise-{n}", "noisy")) for n in range(items)).encode()
    path = "/v1/plants/noisy/routes/reference" + ("?batch=true" if items > 1 else "")

    async def lane(session, budget):
        for _ in budget:
            async with session.post(path, data=body) as reply:
                await reply.read()
                sent.value += items * (reply.status == 202)

    async def all_lanes():
        headers, budget = {"Authorization": f"Bearer {token}"}, itertools.repeat(None, 2_000_000 // items)
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
            await asyncio.gather(*(lane(session, budget) for _ in range(lanes)))

    uvloop.run(all_lanes())


@contextmanager
def _flooding(node, lanes, items):
    """From a process of its own, so that the flood's client does not delay the one that is timed."""
    sent = multiprocessing.RawValue("q")
    token = node.new_token("submit", plants=["noisy"])
    flooder = multiprocessing.Process(target=_flood, args=(node.url, token, lanes, items, sent))
    flooder.start()
    try:
        until(lambda: sent.value >= lanes * items, 60)
        yield sent
        if not flooder.is_alive():
            raise RuntimeError("the flood ended before the measurement did")
    finally:
        flooder.kill()
        flooder.join()


def _round(lanes, items):
    with rig.scratch() as folder, socket.create_server(("127.0.0.1", 0), backlog=4096) as deaf:
        conf = rig.reference_conf(folder / "conf", plants=1)
        hanging = {"type": "http", "url": f"http://127.0.0.1:{deaf.getsockname()[1]}/"}
        (conf / "plants/noisy.yaml").write_text(json.dumps({"ports": dict.fromkeys(workload.STEPS, hanging)}))
        with Node(conf, folder / "data", workers=1, env=rig.ENV) as node:
            system = rig.Recloser(node)
            rig.load(system, 5, in_flight=1, plants=1, most=50)
            quiet = rig.load(system, SECONDS, in_flight=1, plants=1)[1]
            with _flooding(node, lanes, items) as sent:
                before = sent.value
                beside = rig.load(system, SECONDS, in_flight=1, plants=1)[1]
                flood_per_s = round((sent.value - before) / SECONDS)
    quiet_ms, beside_ms = rig.percentile_ms(quiet, 99), rig.percentile_ms(beside, 99)
    return {
        "quiet_p99_ms": quiet_ms,
        "flooded_p50_ms": rig.percentile_ms(beside, 50),
        "flooded_p99_ms": beside_ms,
        "flood_items_per_s": flood_per_s,
        "meets_target": beside_ms <= TARGET_RATIO * quiet_ms or beside_ms < TARGET_MS,
    }


def measure():
    return {name: _round(*shape) for name, shape in FLOODS.items()}
