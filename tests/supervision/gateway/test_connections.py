"""Slow, idle and numerous clients, and TLS."""

import http.client
import json
import socket
import ssl
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
import trustme

from tests.harness.confs import write_conf
from tests.harness.node import Node, cli, until

ROUTES = {
    "echo": [{"set_body": "body"}],
    "count": [{"streaming_split": {"format": "lines", "steps": [{"set_body": "body"}]}}],
}
MOST = 12


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connections")
    gateway = {"stall_ms": 1000, "idle_ms": 600_000, "max_connections": MOST}
    with Node(write_conf(folder / "conf", None, ROUTES, ("acme", "held"), gateway=gateway), folder / "data") as node:
        node.post("/v1/plants/held/pause")
        yield node
        assert "Traceback" not in node.log


def connect(node):
    return socket.create_connection(("127.0.0.1", urlsplit(node.url).port), timeout=30)


def request(token, path, body=b"{}", length=None):
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: {length or len(body)}"
    return f"{head}\r\n\r\n".encode() + body


def answer(line):
    reply = http.client.HTTPResponse(line)
    reply.begin()
    return reply.status, json.loads(reply.read())


def is_closed(line):
    line.setblocking(False)
    try:
        return line.recv(1) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


def trickle(line):
    with suppress(ConnectionError):
        line.send(b"x")


def test_a_client_that_sends_nothing_or_never_ends_its_head_is_dropped(node):
    with connect(node) as silent, connect(node) as endless:
        endless.sendall(b"GET /healthz HTTP/1.1\r\nX-Slow: ")
        until(lambda: trickle(endless) or is_closed(endless))
        until(lambda: is_closed(silent))


@pytest.mark.parametrize("path", ["echo", "echo?batch=true", "count"])
def test_a_body_that_stalls_gets_408_and_leaves_nothing(node, path):
    with connect(node) as line:
        line.sendall(request(node.token, f"/v1/plants/acme/routes/{path}", b"{", 5000))
        status, problem = answer(line)
        assert (status, problem["code"]) == (408, "slow_client")
        until(lambda: is_closed(line))
    assert not [*(node.data / "streams" / "acme").glob("*")]


def test_a_client_that_leaves_mid_upload_leaves_nothing(node):
    with connect(node) as line:
        line.sendall(request(node.token, "/v1/plants/held/routes/count", b"a\n", 5000))
        until(lambda: [*(node.data / "streams" / "held").glob("*")])
    until(lambda: not [*(node.data / "streams" / "held").glob("*")])


def test_a_client_that_never_reads_its_replies_is_dropped(node):
    case = node.submit("echo", "x" * 900_000, wait=20)
    get = (
        f"GET /v1/plants/acme/cases/{case['case_id']} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {node.token}\r\n\r\n"
    )
    with connect(node) as line:
        line.sendall(get.encode() * 25)
        until(lambda: line.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or trickle_fails(line))


def trickle_fails(line):
    try:
        return not line.send(b"\r\n")
    except ConnectionError:
        return True


def test_a_long_wait_and_the_rest_after_it_are_not_stalls(node):
    with connect(node) as line:
        line.sendall(request(node.token, "/v1/plants/held/routes/echo?wait=1.6"))
        assert answer(line)[0] == 202
        with connect(node) as stranger:
            until(lambda: is_closed(stranger))
        line.sendall(request(node.token, "/v1/plants/acme/routes/echo"))
        assert answer(line)[0] == 202


def test_whoever_holds_most_connections_loses_them_first(node):
    greedy, modest = node.new_token("submit", plants=["held"]), node.new_token("submit")
    with ExitStack() as stack:

        def opened(token, plant):
            line = stack.enter_context(connect(node))
            line.sendall(request(token, f"/v1/plants/{plant}/routes/echo"))
            assert answer(line)[0] == 202
            return line

        kept, held = opened(modest, "acme"), []
        for _ in range(2 * MOST):
            held.append(opened(greedy, "held"))
            held[-1].sendall(request(greedy, "/v1/plants/held/routes/echo?wait=600"))
        until(lambda: sum(map(is_closed, held)) > MOST)
        kept.sendall(request(modest, "/v1/plants/acme/routes/echo"))
        assert answer(kept)[0] == 202


@pytest.fixture
def pems(tmp_path):
    authority = trustme.CA()
    server = authority.issue_cert("127.0.0.1")
    blobs = {
        "ca": authority.cert_pem,
        "cert": server.cert_chain_pems[0],
        "key": server.private_key_pem,
        "named": authority.create_child_ca().issue_cert("node.example").private_key_and_cert_chain_pem,
        "client": authority.issue_cert("detector.example").private_key_and_cert_chain_pem,
        "stranger": trustme.CA().issue_cert("detector.example").private_key_and_cert_chain_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(tmp_path / f"{name}.pem")
    return {name: str(tmp_path / f"{name}.pem") for name in blobs}


def test_with_client_certificates_a_caller_needs_one_and_a_token_too(conf, start_node, pems):
    tls = "--tls-cert", pems["cert"], "--tls-key", pems["key"], "--tls-client-ca", pems["ca"]
    node = start_node(conf(routes=ROUTES, gateway={"stall_ms": 2000}), *tls)

    def tokens(**env):
        return cli("tokens", "list", "--json", "--url", node.url, env={"RECLOSER_TOKEN": node.token} | env)

    assert tokens(RECLOSER_CA_FILE=pems["ca"], RECLOSER_CLIENT_CERT=pems["client"]).stdout == "[]\n"
    assert "$RECLOSER_CA_FILE" in tokens(RECLOSER_CLIENT_CERT=pems["client"]).stderr
    assert "$RECLOSER_CLIENT_CERT" in tokens(RECLOSER_CA_FILE=pems["ca"]).stderr

    def status(certificate, token):
        context = ssl.create_default_context(cafile=pems["ca"])
        context.load_cert_chain(pems[certificate])
        with context.wrap_socket(connect(node), server_hostname="127.0.0.1") as line:
            line.sendall(request(token, "/v1/plants/acme/routes/echo"))
            return answer(line)[0]

    with connect(node) as silent:
        assert (status("client", node.token), status("client", "none")) == (202, 401)
        with pytest.raises(OSError):
            status("stranger", node.token)
        until(lambda: is_closed(silent))


def test_commands_on_the_data_folder_trust_the_nodes_own_certificate_and_no_other(conf, start_node, pems):
    node = start_node(conf(routes=ROUTES), "--tls-cert", pems["named"])
    assert node.cli("tokens", "list", "--json").stdout == "[]\n"
    pinned = node.data / "node.crt"
    assert pinned.read_text().count("BEGIN") == 1
    pinned.write_bytes(trustme.CA().issue_cert("node.example").cert_chain_pems[0].bytes())
    assert "certificate verify failed" in node.cli("tokens", "list").stderr


def test_serve_refuses_an_unsafe_or_broken_set_up_before_it_listens(tmp_path, pems):
    for arguments, why in (
        (("--listen", "0.0.0.0:0"), "give --tls-cert or --behind-proxy"),
        (("--tls-client-ca", pems["ca"]), "need --tls-cert"),
        (("--tls-cert", pems["cert"]), "with its unencrypted key in the same file"),
        (("--tls-cert", pems["cert"], "--tls-key", pems["client"]), "KEY_VALUES_MISMATCH"),
    ):
        refused = cli("serve", "--conf", tmp_path / "none", "--data", tmp_path / "data", *arguments)
        assert (refused.returncode, why in refused.stderr) == (2, True), refused.stderr
