"""Streams from an HTTP port and from files, on a real node."""

import asyncio
import json
import threading

import pytest
from aiohttp import web

from tests.harness.confs import write_conf
from tests.harness.node import Node, cli, until
from tests.harness.routes import to
from tests.harness.service import Service

SHEET = "\ufeffid;kwh\r\n1;1,5\r\n2;7\r\n".encode()
ROWS = [{"id": "1", "kwh": "1,5"}, {"id": "2", "kwh": "7"}]
EACH = {"streaming_split": {"format": "ndjson", "steps": to("item")}}
ROUTES = {
    "pull": [*to("source"), EACH],
    "report": [
        {
            "do_try": {
                "steps": [*to("source"), EACH],
                "catch": [{"steps": [{"set_body": ["error.status", "error.body"]}]}],
            }
        }
    ],
    "hasty": [*to("hasty"), EACH],
    "twice": [*to("source"), {"do_try": {"steps": [EACH], "catch": [{"steps": [EACH]}]}}],
    "sheet": [{"streaming_split": {"format": "csv", "steps": to("item")}}],
}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    with Service() as service:
        ports = {"source": service.entry("/source", stream=True), "item": service.entry("/item", deadline_ms=60_000)}
        ports["hasty"] = service.entry("/source", stream=True, deadline_ms=1500)
        with Node(write_conf(folder / "conf", ports, ROUTES), folder / "data") as node:
            yield service, node


@pytest.fixture
def service(running):
    service = running[0]
    service.received.clear()
    service.on("/source", web_lines)
    service.on("/item", {})
    return service


@pytest.fixture
def node(running):
    return running[1]


def web_lines(_):
    return web.Response(body=b"1\n2\n3\n")


def items(service):
    return [got.json for got in service.at("/item")]


def test_a_403_on_a_streamed_call_reaches_the_caller_with_its_status_and_body_and_the_source_is_read_once(
    service, node
):
    service.on("/source", lambda _: web.json_response({"why": "token expired"}, status=403))
    error = node.submit("pull", {}, wait=30)["error"]
    assert (error["code"], error["status"], error["body"]) == ("http_403", 403, {"why": "token expired"})
    assert (len(service.at("/source")), items(service)) == (1, [])
    assert node.submit("report", {}, wait=30)["body"] == [403, {"why": "token expired"}]


def test_retries_and_catches_read_the_saved_copy(service, node):
    replies = iter([503, 200, 400])
    service.on("/item", lambda _: next(replies, 200))
    assert node.submit("twice", {}, wait=30)["body"] == {"items": 3, "failed": 0}
    assert (len(service.at("/source")), items(service)) == (1, [1, 1, 2, 3, 1, 2, 3])


def test_a_source_that_breaks_after_three_items_fails_and_is_not_read_again(service, node):
    async def break_off(_, request):
        reply = web.StreamResponse()
        await reply.prepare(request)
        await reply.write(b"1\n2\n3\n")
        request.transport.close()
        return reply

    service.on("/source", break_off)
    case = node.submit("pull", {}, wait=30)
    assert (case["outcome"], case["reason"]) == ("failed", "stream_broken")
    assert (len(service.at("/source")), items(service)) == (1, [])


def test_a_source_that_outlasts_its_deadline_fails_in_a_way_that_is_not_retried(service, node):
    async def dawdle(_, request):
        reply = web.StreamResponse()
        await reply.prepare(request)
        await reply.write(b"1\n")
        await asyncio.Event().wait()

    service.on("/source", dawdle)
    error = node.submit("hasty", {}, wait=30)["error"]
    assert (error["code"], error["kind"], items(service)) == ("stream_broken", "non_retryable", [])
    assert "deadline_ms" in error["message"]


def test_a_kill_in_mid_stream_resumes_from_the_saved_copy(service, node):
    restarted = threading.Event()

    async def hold_the_second(got):
        if got.json == 2 and not restarted.is_set():
            await asyncio.Event().wait()

    service.on("/item", hold_the_second)
    case = node.submit("pull", {})
    until(lambda: 2 in items(service))
    node.submit("sheet", b"", wait=30)  # its commit takes the first item's result along
    node.kill()
    restarted.set()
    node.start()
    assert node.case(case, wait=30)["body"] == {"items": 3, "failed": 0}
    assert (len(service.at("/source")), items(service)) == (1, [1, 2, 2, 3])


@pytest.mark.parametrize("command", ["run", "submit"])
def test_a_file_is_a_stream(service, node, tmp_path, command):
    (file := tmp_path / "sheet.csv").write_bytes(SHEET)
    own = ["--conf", node.conf, "--data", tmp_path / "data", "--workers", 1]
    where = own if command == "run" else ["--data", node.data, "--wait"]
    done = cli(command, file, "--route", "sheet", "--plant", "acme", "--json", *where)
    assert done.returncode == 0, done.stderr
    assert (json.loads(done.stdout)["body"], items(service)) == ({"items": 2, "failed": 0}, ROWS)
