"""Deliveries to a real node, each judged by the sender's own library too."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

import pytest
import stripe
from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook, WebhookVerificationError

from recloser.actors.model.errors import Refusal
from recloser.actors.settings.conf_errors import ConfError
from recloser.supervision.conf.loader import load
from recloser.supervision.gateway.shared import Shared
from recloser.supervision.webhooks.schemes import SCHEMES
from recloser.supervision.webhooks.senders import LARGE_BODIES_EACH, Senders, sender_of
from tests.harness.confs import write_conf
from tests.harness.node import Node

SECRET, OLD, WRONG = ("whsec_" + base64.b64encode(letter * 24).decode() for letter in (b"n", b"o", b"w"))
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
ROUTES = {
    "keep": {"internal": True, "steps": [{"set_body": "body"}]},
    "keyed": {"intake": {"key": "body.order"}, "steps": [{"set_body": "body"}]},
}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("webhooks")
    webhooks = {name: {"route": "keep", "scheme": name, "secret": [SECRET, OLD]} for name in SCHEMES}
    webhooks["own"] = {"route": "keyed", "scheme": "stripe"}
    webhooks["second"] = {"route": "keep", "scheme": "standard", "secret": WRONG}
    plants = {"acme": {"webhooks": {"own": {"secret": WRONG}}}, "globex": {}}
    conf = write_conf(folder / "conf", {}, ROUTES, plants, webhooks=webhooks, limits={"item_bytes": 100_000})
    with Node(conf, folder / "data") as running:
        yield running


def post(node, webhook, data, headers, plant="acme"):
    """Each request comes from a sender of its own, so that no test uses up another's rate."""
    sender = {"X-Forwarded-For": socket.inet_ntoa(os.urandom(4))}
    return node.request("POST", f"/v1/plants/{plant}/webhooks/{webhook}", data, sender | headers, token="")


def cases(node):
    return node.get("/v1/plants/acme/cases?limit=1000")["cases"]


def body_of(node, case_id):
    return node.case({"plant_id": "acme", "case_id": case_id}, wait=20)["body"]


def signed(scheme, data, secret=SECRET, age_s=0):
    at = int(time.time()) - age_s
    if scheme == "stripe":
        return {"Stripe-Signature": stripe.WebhookSignature.generate_signature_header(data.decode(), secret, at)}
    if scheme == "slack":
        signature = SignatureVerifier(secret).generate_signature(timestamp=str(at), body=data)
        return {"X-Slack-Request-Timestamp": str(at), "X-Slack-Signature": signature}
    if scheme == "github":
        openssl = subprocess.run(["openssl", "dgst", "-sha256", "-hmac", secret, "-r"], input=data, capture_output=True)
        return {"X-Hub-Signature-256": f"sha256={openssl.stdout.split()[0].decode()}"}
    message_id = f"msg_{uuid.uuid4().hex}"
    signature = Webhook(secret).sign(message_id, datetime.fromtimestamp(at, UTC), data)
    return {"webhook-id": message_id, "webhook-timestamp": str(at), "webhook-signature": signature}


def library_accepts(scheme, data, headers):
    try:
        if scheme == "stripe":
            return stripe.WebhookSignature.verify_header(data, headers.get("Stripe-Signature"), SECRET, 300)
        if scheme == "slack":
            return SignatureVerifier(SECRET).is_valid_request(data, headers)
        return bool(Webhook(SECRET).verify(data, headers))
    except (stripe.SignatureVerificationError, WebhookVerificationError):
        return False


def variants(scheme):
    def fresh(**options):
        data = f'{{ "id": "{uuid.uuid4()}",\r\n"text": "é ☃ \\u00e9" }}\n'.encode()
        return data, signed(scheme, data, **options)

    def each_header(change):
        for name in fresh()[1]:
            data, headers = fresh()
            yield f"{name} altered", False, data, {key: change(v) if key == name else v for key, v in headers.items()}

    yield "good", True, *fresh()
    yield "four minutes old", True, *fresh(age_s=240)
    yield "stale", False, *fresh(age_s=310)
    yield "another secret", False, *fresh(secret=WRONG)
    data, headers = fresh()
    yield "a changed letter", False, data.replace(b"text", b"test"), headers
    yield "the same JSON, respaced", False, json.dumps(json.loads(data)).encode(), headers
    yield "unsigned", False, data, {}
    for change in (lambda text: text[:-2], lambda text: "", lambda text: text.replace("1", "2") + "é"):
        yield from each_header(change)
    data, headers = fresh(age_s=310)
    old = next(word for value in headers.values() for word in value.replace(",", "=").split("=") if word.isdigit())
    yield "redated", False, data, {name: text.replace(old, str(int(old) + 300)) for name, text in headers.items()}
    data, headers = fresh()
    if scheme == "stripe":
        yield "two signatures", True, data, {n: text.replace(",v1=", ",v1=00,v1=") for n, text in headers.items()}
        yield "another version", False, data, {n: text.replace("v1=", "v0=") for n, text in headers.items()}
    if scheme == "standard":
        yield "two signatures", True, data, headers | {"webhook-signature": f"v1,AA {headers['webhook-signature']}"}


@pytest.mark.parametrize("scheme", ["stripe", "slack", "standard"])
def test_the_senders_library_agrees_on_good_altered_and_stale_requests(node, scheme):
    for name, is_good, data, headers in variants(scheme):
        before = len(cases(node))
        status = post(node, scheme, data, headers).status
        assert library_accepts(scheme, data, headers) == is_good, name
        assert status == ((200 if scheme == "slack" else 202) if is_good else 401), name
        assert len(cases(node)) == before + is_good, name


def test_githubs_published_example_verifies():
    headers = {"x-hub-signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
    assert SCHEMES["github"].is_signed("It's a Secret to Everybody", headers, b"Hello, World!", 0)
    assert not SCHEMES["github"].is_signed("It's a Secret to Everybody", headers, b"Hello, World?", 0)


def test_a_delivery_that_is_sent_again_is_one_case_under_either_secret_though_its_body_differs(node):
    first, second = (json.dumps({"id": "evt_1", "pending_webhooks": n}).encode() for n in (2, 1))
    receipt = post(node, "stripe", first, signed("stripe", first, OLD)).json
    again = post(node, "stripe", second, signed("stripe", second))
    assert (again.status, again.json) == (202, {"case_id": receipt["case_id"], "duplicate": True})
    assert body_of(node, receipt["case_id"])["pending_webhooks"] == 2


def test_a_routes_own_key_goes_before_the_delivery_id_and_a_plant_may_complete_an_entry(node):
    first, second = (json.dumps({"id": name, "order": 7}).encode() for name in ("evt_a", "evt_b"))
    replies = [post(node, "own", data, signed("stripe", data, WRONG)).json for data in (first, second)]
    assert [reply["duplicate"] for reply in replies] == [False, True]
    assert post(node, "own", first, signed("stripe", first, WRONG), "globex").status == 401


def test_two_senders_that_choose_the_same_id_each_get_their_case(node):
    def deliver(webhook, secret):
        data, now = json.dumps({"from": webhook}).encode(), datetime.now(UTC)
        headers = {"webhook-id": "1001", "webhook-timestamp": str(int(now.timestamp()))}
        return post(node, webhook, data, headers | {"webhook-signature": Webhook(secret).sign("1001", now, data)}).json

    receipts = [deliver(*sender) for sender in [("standard", SECRET), ("second", WRONG)] * 2]
    assert [receipt["duplicate"] for receipt in receipts] == [False, False, True, True]
    assert [body_of(node, receipt["case_id"])["from"] for receipt in receipts] == ["standard", "second"] * 2


def test_forms_are_taken(node):
    data = urlencode({"payload": '{"ref": "a&b é"}'}).encode()
    headers = signed("github", data) | FORM
    receipts = [post(node, "github", data, headers | {"X-GitHub-Delivery": name}).json for name in "aab"]
    assert [receipt["duplicate"] for receipt in receipts] == [False, True, False]
    assert body_of(node, receipts[0]["case_id"]) == {"ref": "a&b é"}
    command = {"command": "/deploy", "text": "", "trigger_id": "1.2"}
    data = urlencode(command).encode()
    reply = post(node, "slack", data, signed("slack", data) | FORM)
    assert (reply.status, reply.data, body_of(node, cases(node)[0]["case_id"])) == (200, b"", command)


def test_handshakes_are_answered_and_make_no_case(node):
    before = len(cases(node))
    data = b'{"type": "url_verification", "challenge": "abc"}'
    assert post(node, "slack", data, signed("slack", data)).json == {"challenge": "abc"}
    assert post(node, "slack", data, {}).status == 401
    assert post(node, "slack", b"ssl_check=1&token=abc", FORM).status == 200
    assert post(node, "github", b"{}", signed("github", b"{}") | {"X-GitHub-Event": "ping"}).status == 200
    answer = post(node, "standard", b"", {"webhook-challenge": "abc"}).headers["webhook-challenge-response"]
    Webhook(SECRET).verify_endpoint_verification_response("abc", answer)
    assert len(cases(node)) == before


@pytest.mark.parametrize(
    ("data", "headers", "status"),
    [
        (b"{}", signed("stripe", b"{}", WRONG), 401),
        (b"not JSON", {}, 401),
        (b" " * 100_001, {}, 413),
        (b"{}", {"Content-Encoding": "gzip"}, 415),
        (b"ssl_check=1", FORM, 200),
        (b"", {"webhook-challenge": "abc"}, 204),
    ],
    ids=range(6),
)
def test_no_reply_tells_which_plants_or_webhooks_exist(node, data, headers, status):
    paths = [("stripe", "acme"), ("standard", "acme"), ("nothing", "acme"), ("stripe", "nobody"), ("x", "%20%00")]
    replies = [post(node, webhook, data, headers, plant) for webhook, plant in paths]
    assert len({(reply.data, *sorted(reply.headers)) for reply in replies}) == 1
    assert {reply.status for reply in replies} == {status}


def test_a_sender_over_its_rate_is_refused_unread_and_others_are_not(conf, start_node):
    webhooks = {"stripe": {"route": "keep", "scheme": "stripe", "secret": SECRET}}
    node = start_node(conf({}, ROUTES, webhooks=webhooks, gateway={"webhooks_per_s": 1}))
    flood = {"X-Forwarded-For": "203.0.113.9"}
    assert post(node, "stripe", b"{}", flood).status == 401
    refused = post(node, "stripe", None, flood | {"Content-Length": "500"})
    assert (refused.status, refused.json["code"]) == (429, "limit_webhooks_per_s")
    assert post(node, "stripe", b"{}", signed("stripe", b"{}")).status == 202


def test_only_a_private_peer_is_believed_about_whom_it_forwards_for():
    assert sender_of("10.0.0.2", "1.1.1.1, 8.8.8.8") == "8.8.8.8"
    assert sender_of("9.9.9.9", "8.8.8.8") == sender_of("::ffff:9.9.9.9", "") == "9.9.9.9"
    assert sender_of("2600:1::1", "") == sender_of("2600:1::2", "") != sender_of("2600:2::1", "")


def test_a_sender_has_only_so_many_large_bodies_read_at_once():
    senders = Senders(lambda: 1, time.monotonic, Shared(1).paid_until_s)
    held = [senders.reading_large_body("a") for _ in range(LARGE_BODIES_EACH)]
    for reading in held:
        reading.__enter__()
    with pytest.raises(Refusal), senders.reading_large_body("a"):
        pass
    held[0].__exit__(None, None, None)
    with senders.reading_large_body("a"), senders.reading_large_body("b"):
        pass


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"route": "kep"}, "did you mean `keep`"),
        ({"scheme": "strype"}, "did you mean `stripe`"),
        ({"secret": " "}, "not blank"),
        ({"secret": []}, "missing key `secret`"),
        ({"scheme": "standard", "secret": "whsec_a"}, "base64"),
    ],
)
def test_a_mistake_is_refused_at_load(conf, entry, message):
    webhooks = {"in": {"route": "keep", "scheme": "github", "secret": SECRET} | entry}
    with pytest.raises(ConfError, match=message):
        load(conf({}, ROUTES, {"acme": {"webhooks": webhooks}}))


@pytest.mark.skipif(not shutil.which("curl"), reason="the example uses curl")
def test_the_example_delivers_a_push_to_each_customer():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "NODE_ADDRESS": address}
    ran = subprocess.run(Path(__file__).parents[3] / "examples/relay/demo.sh", env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran
    received = re.findall(r"^plant +(\w+)$.*?^summary +([^\n]*)", ran.stdout, re.MULTILINE | re.DOTALL)
    assert sorted(received) == [(name, "push refs/heads/main 9c1d2e3") for name in ("acme", "globex")], ran.stdout
