"""`kill -9` leaves the page cache intact, so only the system calls show that a write reached the disk in time."""

import re
import shutil

import psutil
import pytest

from tests.harness.node import until

CASES = 5
CALLS = "write,writev,pwrite64,pwritev,sendto,sendmsg,fdatasync,fsync"


def read_calls(trace):
    """Each call as its first line's number, its last line's number and its text."""
    begun = {}
    for number, line in enumerate(trace.read_text(errors="replace").splitlines()):
        thread, text = line.split(None, 1)
        if text.endswith("<unfinished ...>"):
            begun[thread] = number, text
        elif text.startswith("<..."):
            first, start = begun.pop(thread)
            yield first, number, start + text
        else:
            yield number, number, text


def durable_at(calls, marker):
    """The write that makes the first commit with `marker` whole: of its record to the log, or else of LMDB's root."""
    store = [call for call in calls if re.match(r"\w+\(\d+<[^>]*\.(mdb|wal)>", call[2])]
    first = next(n for n, call in enumerate(store) if marker in call[2])
    if ".wal>" in store[first][2][:300]:
        return store[first]
    sync = next(n for n in range(first, len(store)) if re.match(r"fdatasync.*= 0$", store[n][2]))
    assert store[sync + 1][2].startswith("pwrite64")
    return store[sync + 1]


def left_at(calls, *markers):
    return min(first for first, _, text in calls if "<socket:" in text[:40] and all(m in text for m in markers))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_disk_is_synced_before_each_acknowledgement_side_effect_and_result(conf, service, start_node, tmp_path):
    trace = tmp_path / "trace"
    service.on("/draft", lambda got: f"draft-{got.json[-1]}")
    service.on("/sink", lambda got: f"receipt-{got.json[-1]}")
    ports = {"draft": service.entry("/draft"), "sink": service.entry("/sink", side_effect=True)}
    strace = ["strace", "-f", "-y", "-qq", "-s", "70000", "-e", f"trace={CALLS}", "-e", "signal=none", "-o", trace]
    node = start_node(conf(ports, {"r": [{"to": "draft"}, {"to": "sink"}]}), prefix=strace)
    launcher = psutil.Process(node.launcher.pid).children()[0]
    try:
        cases = [node.case(node.submit("r", f"input-{n}"), wait=30) for n in range(CASES)]
        worker = node.actor("worker-0")["pid"]
        synchronous = {file.fd for file in psutil.Process(worker).open_files() if file.flags & 0o10000}  # O_DSYNC
    finally:
        launcher.kill()  # a killed strace would only let go of it
        until(lambda: node.launcher.poll() is not None)
    calls = list(read_calls(trace))
    for n, case in enumerate(cases):
        for stored, sent in (
            (f"input-{n}", ["HTTP/1.1 202", case["case_id"]]),
            (f"draft-{n}", ["POST /sink", case["case_id"]]),
            (f"receipt-{n}", ["HTTP/1.1 200", f"receipt-{n}"]),
        ):
            _, end, last_write = durable_at(calls, stored)
            assert int(re.match(r"pwrite64\((\d+)", last_write)[1]) in synchronous
            assert end < left_at(calls, *sent), stored
