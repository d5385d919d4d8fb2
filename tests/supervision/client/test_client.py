"""`Client` and `AsyncClient`, against a real node."""

import asyncio
import re
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI

from recloser import (
    AsyncClient,
    BatchRefused,
    CaseFailed,
    CaseStopped,
    CaseUnfinished,
    Client,
    NodeUnreachable,
    RequestRefused,
)
from tests.harness.commands import ask, recloser

CODE = """
import uuid
from recloser import route

@route
async def echo(ctx, body):
    if body == "fail":
        ctx.fail("no", "it was asked to")
    if body == "stop":
        ctx.stop("enough")
    return body

@route(key=lambda order: order["id"])
async def approve(ctx, order):
    return [await ctx.step(lambda: uuid.uuid4().hex), ctx.now().year > 2000, await ctx.wait("ok")]

@route
async def pay(ctx, body):
    return await ctx.call("pay", body)
"""


@pytest.fixture
def node(conf, service, start_node):
    service.on("/pay", lambda got: {"paid": got.json})
    ports = {"pay": service.entry("/pay", side_effect=True)}
    return start_node(conf(ports, files={"routes/code.py": CODE}, limits={"queued_cases": 50}))


@pytest.fixture
def client(node):
    with Client(node.url, node.token, plant="acme") as client:
        yield client


def test_run_gives_the_result_or_raises(client):
    assert client.run("echo", {"n": 10**30}, key="clé 1") == {"n": 10**30}
    assert client.find("echo", "clé 1").result() == {"n": 10**30}
    with pytest.raises(CaseFailed) as failed:
        client.run("echo", "fail")
    with pytest.raises(CaseStopped) as stopped:
        client.run("echo", "stop")
    with pytest.raises(RequestRefused) as refused:
        client.run("echo", 2, key="clé 1")
    assert (failed.value.code, stopped.value.reason, refused.value.code) == ("no", "enough", "key_conflict")


def test_a_case_is_found_signalled_shown_replayed_and_cancelled(client, node):
    case = client.submit("approve", {"id": "A/1"})
    with pytest.raises(CaseUnfinished, match="needs the signal"):
        case.result(timeout=0.3)
    with pytest.raises(RequestRefused, match="another body"):
        client.run("approve", {"id": "A/1", "amount": 2})
    assert (client.find("approve", "A/1").id, client.find("approve", "A/2")) == (case.id, None)
    client.signal("approve", "A/1", "ok", "yes")
    assert case.result(timeout=30)[1:] == [True, "yes"]
    assert "signal ok" in recloser(node, "cases", "show", case.id).stdout
    assert ask(node, "cases", "replay", case.id)["same"]
    other = client.submit("approve", {"id": 2})
    other.cancel()
    other.cancel()
    with pytest.raises(CaseFailed, match="cancelled"):
        other.result()


def test_a_batch_goes_through_a_queue_that_is_too_short_for_it(node):
    client = Client(node.url, node.new_token("submit"), plant="acme")
    assert [case.result() for case in client.submit_batch("echo", range(120))] == list(range(120))
    with pytest.raises(BatchRefused) as refused:
        client.submit_batch("approve", [{"id": 1}, {}])
    assert [isinstance(one, RequestRefused) for one in refused.value.results] == [False, True]


def counting(client):
    """The requests that the client sends from now on."""
    sent = []
    send = client._send

    def counted(request):
        sent.append(request)
        return send(request)

    client._send = counted
    return sent


def test_a_batchs_results_are_fetched_together(client, node):
    cases = client.submit_batch("echo", range(40), key="k")
    for case in cases:
        client.case(case.id).result()
    sent = counting(client)
    assert [case.result() for case in cases] == list(range(40))
    assert len(sent) == 2

    async def collect():
        async with AsyncClient(node.url, node.token, plant="acme") as other:
            cases = await other.submit_batch("echo", range(40), key="k")
            sent = counting(other)
            return [await case.result() for case in cases], len(sent)

    assert asyncio.run(collect()) == (list(range(40)), 2)


def test_a_case_of_a_batch_gives_its_new_result_after_a_redrive(client, node, service):
    service.on("/pay", lambda got: 422 if got.json == 2 else "paid")
    first, second = client.submit_batch("pay", [1, 2])
    with pytest.raises(CaseFailed):
        client.case(second.id).result()
    assert first.result() == "paid"
    service.on("/pay", "paid late")
    client.carry_out(client.api.request("POST", ("plants", "acme", "cases", second.id, "redrive"), {}, b"{}"))
    assert second.result() == "paid late"


def test_a_result_does_not_wait_for_the_rest_of_its_batch(client):
    first, second = client.submit_batch("approve", [{"id": 1}, {"id": 2}])
    first.signal("ok", "one")
    assert first.result()[2] == "one"
    with pytest.raises(CaseUnfinished):
        second.result(timeout=0)
    second.signal("ok", "two")
    assert second.result()[2] == "two"


def test_a_node_that_stays_away_is_named():
    with pytest.raises(NodeUnreachable, match=r"127\.0\.0\.1:1"):
        Client("http://127.0.0.1:1", "token", plant="acme", retry_for=0.2).submit("echo")


def test_importing_the_client_loads_no_runtime():
    script = "import sys; from recloser import Client, AsyncClient, CaseFailed; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"thespian", "lmdb", "aiohttp", "attrs", "click", "recloser.actors.engine"} & set(loaded)


def test_a_web_application_loses_and_doubles_nothing_across_a_kill(node, service):
    client = AsyncClient(node.url, node.token, plant="acme")

    app = FastAPI()

    @app.post("/orders/{number}")
    async def place(number: int):
        return await client.run("pay", number)

    def kill_and_start():
        node.kill()
        node.start(same_address=True)

    killer = threading.Thread(target=kill_and_start)

    async def place_orders():
        async with client, httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop") as web:

            async def customer(first):
                replies = []
                for number in range(first, 300, 20):
                    if number == 100:
                        killer.start()
                    replies.append((await web.post(f"/orders/{number}")).json()["paid"])
                return replies

            return await asyncio.gather(*map(customer, range(20)))

    try:
        assert sorted(number for replies in asyncio.run(place_orders()) for number in replies) == list(range(300))
    finally:
        killer.join()
    sent = {(got.json, got.headers["Idempotency-Key"]) for got in service.at("/pay")}
    assert Counter(number for number, _ in sent) == dict.fromkeys(range(300), 1)


def test_the_manual_runs(conf, service, start_node):
    routes, calls = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/reference/python.md").read_text(), re.DOTALL
    )
    ports = {name: service.entry("/any", side_effect=True) for name in ("stock", "credit", "charge", "ship", "refund")}
    service.on("/any", lambda got: {"for": got.json["id"]})
    node = start_node(conf(ports, files={"routes/orders.py": routes}))
    names = {"url": node.url, "token": node.token}
    exec(calls, names)
    assert names["parcel"] == {"for": "A-2"}


def test_a_shadowed_case_of_a_batch_gives_its_live_result_after_a_redrive(node):
    assert node.request("PUT", "/v1/plants/trial", {"mode": "shadow"}).status == 201
    with Client(node.url, node.token, plant="trial") as client:
        first, second = client.submit_batch("pay", [1, 2])
        assert (client.case(second.id).result(), first.result()) == (2, 1)
        assert node.request("PUT", "/v1/plants/trial", {}).status == 200
        node.post(f"/v1/plants/trial/cases/{second.id}/redrive")
        assert second.result() == {"paid": 2}
