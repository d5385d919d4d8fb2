"""Each segment's cases a second, a split's cost per item at two sizes, and memory over a million streamed lines."""

import asyncio
import json
import statistics
import time

import aiohttp
import uvloop

from benchmarks import rig
from recloser import PortActor, non_retryable, ok
from tests.harness.confs import write_conf

SECONDS = 3
ROUNDS = 5
SPLIT_ITEMS = (1000, 10_000)
STREAM_LINES = (100_000, 1_000_000)
IN_FLIGHT = 64


class Echo(PortActor):
    async def handle(self, call):
        return ok(call.body)


class Refuse(PortActor):
    async def handle(self, call):
        return non_retryable("no")


ECHO, REFUSE = {"to": "echo"}, {"to": "refuse"}
ALL = {"parallel": True, "aggregation": "collect_all"}
BODY = {"items": [1, 2, 3], "lines": "1\n2\n3"}
SEGMENTS = {
    "to": ([ECHO], BODY),
    "recipient_list": ([{"recipient_list": {"expression": "'echo,echo,echo'", "allow": ["echo"], **ALL}}], [BODY] * 3),
    "multicast": ([{"multicast": {"steps": [ECHO] * 3, **ALL}}], [BODY] * 3),
    "split": ([{"split": {"expression": "body.items", "steps": [ECHO], **ALL}}], BODY["items"]),
    "streaming_split": (
        [{"set_body": "body.lines"}, {"streaming_split": {"format": "ndjson", "steps": [ECHO]}}],
        {"items": 3, "failed": 0},
    ),
    "load_balance": ([{"load_balance": {"strategy": "failover", "steps": [REFUSE, ECHO]}}], BODY),
    "cache_hit": ([{"cache": {"key": "body", "ttl_ms": 3_600_000, "on_miss": [ECHO]}}], BODY),
    "cache_miss": ([{"cache": {"key": "case.id", "ttl_ms": 3_600_000, "on_miss": [ECHO]}}], BODY),
    "do_try": ([{"do_try": {"steps": [REFUSE], "catch": [{"steps": [ECHO]}], "finally": [ECHO]}}], BODY),
}
ROUTES = {name: steps for name, (steps, _) in SEGMENTS.items()} | {
    "stream": [{"streaming_split": {"format": "ndjson", "steps": [ECHO]}}]
}
PORTS = {"echo": {"type": f"{__name__}:Echo"}, "refuse": {"type": f"{__name__}:Refuse"}}


def _cases_per_s(node, route, expected):
    async def lane(session, end_s):
        done = 0
        while time.perf_counter() < end_s:
            async with session.post(f"/v1/plants/acme/routes/{route}?wait=60", json=BODY) as reply:
                assert (await reply.json())["body"] == expected, route
            done += 1
        return done

    async def lanes():
        async with aiohttp.ClientSession(node.url, headers={"Authorization": f"Bearer {node.token}"}) as session:
            began_s = time.perf_counter()
            done = await asyncio.gather(*(lane(session, began_s + SECONDS) for _ in range(IN_FLIGHT)))
            return round(sum(done) / (time.perf_counter() - began_s))

    return uvloop.run(lanes())


def _split_us_per_item(node, count):
    items = list(range(count))

    def run():
        assert node.submit("split", {"items": items}, wait=60)["body"] == items

    return round(statistics.median(rig.seconds_of(run) for _ in range(ROUNDS)) / count * 1e6, 1)


def _stream(node, count):
    """Heap leaves out the pages of the store's files, which the kernel maps in and may drop. Resident counts them."""
    data = b"".join(json.dumps({"id": n, "kwh": 12.5}).encode() + b"\n" for n in range(count))
    processes, heap, resident = node.processes(), [], []
    began_s, case = time.perf_counter(), node.submit("stream", data)
    while not heap or not case["outcome"]:
        case = node.case(case, wait=0.1)
        memory = [process.memory_info() for process in processes]
        heap.append(sum(one.rss - one.shared for one in memory))
        resident.append(sum(one.rss for one in memory))
    assert case["body"] == {"items": count, "failed": 0}, case
    peaks = {"peak_heap_mib": round(max(heap) / 2**20), "peak_resident_mib": round(max(resident) / 2**20)}
    return {"lines_per_s": round(count / (time.perf_counter() - began_s)), **peaks}


def measure():
    with rig.scratch() as folder, rig.start_node(write_conf(folder / "conf", PORTS, ROUTES), folder / "data") as node:
        return {
            "streaming_split_by_lines": {count: _stream(node, count) for count in STREAM_LINES},
            "split_us_per_item": {count: _split_us_per_item(node, count) for count in SPLIT_ITEMS},
            "cases_per_s": {name: _cases_per_s(node, name, expected) for name, (_, expected) in SEGMENTS.items()},
        }
