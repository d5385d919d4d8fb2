"""One test for each reach into Thespian's internals. Each fails if an upgrade moves that seam."""

import asyncio
import json
import os
import pickle
import selectors
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
import uvloop
from thespian.actors import Actor, ActorExitRequest, ChildActorExited

from recloser.supervision.transport import thespian_internals as seams
from tests.harness.confs import write_conf
from tests.harness.node import Node

PROBE = Path(__file__).with_name("internals_probe.py")


def probe(folder, *arguments):
    """What real process actors saw. They run in a program of their own, since the seams change a whole process."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("THESP")} | {"TMPDIR": str(folder)}
    done = subprocess.run(
        [sys.executable, PROBE, folder, *arguments], env=env, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"folder": folder}


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    return probe(tmp_path_factory.mktemp("seams"))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    with Node(write_conf(folder / "conf", routes={"echo": [{"set_body": "body"}]}), folder / "data") as node:
        yield node


def actor_ports(node):
    listeners = [c.laddr for p in node.processes() for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    ports = {port for _, port in listeners} - {int(node.url.rpartition(":")[2])}
    assert len(ports) >= 3  # the node supervisor, the gateway and a worker
    return ports


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def framed(data):
    return b"%d>%s" % (len(data), data)


def send_and_see_it_closed(port, data):
    with socket.create_connection(("127.0.0.1", port), timeout=20) as line, suppress(ConnectionError):
        line.sendall(data)
        while line.recv(4096):
            pass


def carries_on(node):
    return node.submit("echo", 1, wait=20)["body"] == 1 and not any(row["restarts"] for row in node.get("/v1/tree"))


def test_an_unsigned_frame_is_dropped_before_it_is_unpickled_at_every_port(node, tmp_path):
    message = MakesFolder(tmp_path / "unpickled")
    for port in actor_ports(node):
        for frame in (pickle.dumps(message), seams.SignedPickle(b"another key").dumps(message), b"x"):
            send_and_see_it_closed(port, framed(frame))
    assert carries_on(node)
    assert not message.path.exists()
    seams.SignedPickle(b"key").loads(seams.SignedPickle(b"key").dumps(message))
    assert message.path.exists()


@pytest.mark.parametrize("start", [b"%d>" % (seams.MAX_FRAME_BYTES + 1), b"-5>", b"9" * 19], ids=str)
def test_an_oversized_frame_is_dropped_at_its_header_at_every_port(node, start):
    for port in actor_ports(node):
        send_and_see_it_closed(port, start)
    assert carries_on(node)


def test_thespian_takes_its_address_and_its_cap_on_sends_from_the_environment(probed):
    assert probed["endpoint"][0] == "127.0.0.1"
    assert probed["datagram_targets"] == []
    assert probed["pending_cap"] == 100_000


def test_no_name_is_looked_up_and_the_socket_module_is_left_as_it_was(probed):
    assert probed["looked_up"] == []
    assert (socket.gethostname(), socket.getfqdn.__module__) == (os.uname().nodename, "socket")


def test_a_frame_on_an_open_socket_awaits_its_acknowledgement_with_no_turn_between(probed):
    assert probed["sent_at_once"] == [True]


def test_the_first_read_takes_a_whole_frame_and_no_second_one():
    frame, buffer = framed(b"x" * 1000), seams._BoundedBuffer(bytes)
    buffer.addMore(frame[: buffer.remainingAmount()])
    assert buffer.isDone() and buffer.completed()[0] == b"x" * 1000
    with pytest.raises(ValueError, match="before the last"):
        seams._BoundedBuffer(bytes).addMore(frame * 2)
    assert "remainingSize" in seams._tcp.TCPTransport._handleReadableIncoming.__code__.co_names
    assert "remainingAmount" in seams._tcp.TCPIncoming_Common.remainingSize.__code__.co_names


def test_an_actor_listens_on_loopback_only(probed):
    assert set(probed["listens_on"]) == {"127.0.0.1"}


def test_born_is_an_actors_first_message_and_comes_from_its_parent(probed):
    assert probed["first"] == ["Born", probed["endpoint"]]


def test_a_forked_child_has_the_pid_reported_and_inherits_what_cannot_be_pickled(probed):
    assert probed["forked_pid"] == probed["child_pid"]
    assert probed["inherited"] == "unpicklable"


def test_a_send_to_an_endpoint_reports_its_acknowledgement(probed):
    assert probed["acknowledged"] is True


def test_a_send_that_nothing_receives_reports_that(probed):
    assert probed["acknowledged_by_nobody"] is False


def test_a_reply_goes_on_a_socket_that_the_replier_opened(probed):
    assert probed["child_dialled_parent"] and probed["parent_dialled_child"]


def test_a_child_gets_the_ordinary_root_logger_back(probed):
    assert probed["root_loggers"] == ["ThespianLogForwarder", "RootLogger"]


def test_the_asyncio_loop_runs_on_the_transports_thread(probed):
    """The probe gets this far only if a timer of the loop fires while Thespian sleeps, and its send wakes Thespian."""
    assert probed["loop_ran_on"] == "MainThread"


def test_one_frame_wakes_thespian_once():
    near, far = socket.socketpair()
    with closing(uvloop.new_event_loop()) as loop, near, far:
        selector = seams._SharedSelector(loop)
        selector().register(near.fileno(), selectors.EVENT_READ)
        for delay_s in 0, 0.01:
            loop.call_later(delay_s, far.send, b"frame")
            assert [key.fd for key, _ in selector.select()] == [near.fileno()]
            near.recv(100)


def test_the_wait_for_a_root_actor_is_read_from_where_it_is_set():
    assert "MAX_CHILD_ACTOR_CREATE_DELAY" in seams.systemBase.systemBase.newPrimaryActor.__code__.co_names


def test_a_detached_launcher_listens_no_more(probed):
    assert probed["launcher_listeners"] == [1, 0]


def test_thespians_log_is_where_it_was_sent_and_holds_no_secret(probed):
    assert "key [secret]\\x1b" in (probed["folder"] / "own.log").read_text()
    assert not (probed["folder"] / "thespian.log").exists()


def test_the_loop_base_delivers_on_the_loop_stops_children_and_forgets_the_dead():
    seen = []

    class Family(Actor):
        def receiveMessage(self, message, sender):
            seen.append(type(message) if isinstance(message, ActorExitRequest | ChildActorExited) else message)
            if message == "grow":
                self.children = [self.createActor(Family) for _ in range(2)]
                self.send(self.children[0], "leave")
            elif message == "leave":
                self.send(self.myAddress, ActorExitRequest())

    async def live():
        gone = asyncio.get_running_loop().create_future()
        base = seams.LoopBase(gone.set_result)
        before = set(base.actorRegistry)
        base.sender_for(None)(parent := base.create(Family), "grow")
        assert seen == []
        await asyncio.sleep(0)
        assert seen == ["grow", "leave", ActorExitRequest, ChildActorExited]
        base.sender_for(None)(parent, ActorExitRequest())
        assert await gone is parent
        assert seen.count(ActorExitRequest) == 3
        assert set(base.actorRegistry) == before

    asyncio.run(live())
