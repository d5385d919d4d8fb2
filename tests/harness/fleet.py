"""Three real nodes as a fleet: on loopback, or each in a network namespace of its own."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.harness.node import Node, until

KEY = "a cluster key for the tests"
NAMES = ("a", "b", "c")
IN_NAMESPACES = bool(os.environ.get("RECLOSER_TEST_NAMESPACES"))


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@contextmanager
def namespaces():
    """Two bridges: `fleet` carries the nodes' frames, and `office` the tests' requests."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this under `unshare --net --mount`"
    with ExitStack() as undo:
        for bridge in ("fleet", "office"):
            ip(f"link add {bridge} type bridge")
            undo.callback(ip, f"link del {bridge}")
            ip(f"link set {bridge} up")
        ip("addr add 10.77.2.254/24 dev office")
        for number, name in enumerate(NAMES, 1):
            ip(f"netns add recloser-{name}")
            undo.callback(ip, f"netns del recloser-{name}")
            ip(f"-n recloser-{name} link set lo up")
            for network, bridge in enumerate(("fleet", "office"), 1):
                ip(f"link add {bridge}-{name} master {bridge} up type veth peer name {bridge} netns recloser-{name}")
                undo.callback(ip, f"link del {bridge}-{name}")
                ip(f"-n recloser-{name} addr add 10.77.{network}.{number}/24 dev {bridge}")
                ip(f"-n recloser-{name} link set {bridge} up")
        yield


class Fleet:
    """Node `a` leads."""

    def __init__(self, conf, folder):
        self.conf, self.folder, self.nodes = conf, folder, {}
        self._stack = ExitStack()

    def __enter__(self):
        if IN_NAMESPACES:
            self._stack.enter_context(namespaces())
            self.leader = "10.77.1.1:7400"
        else:  # bound and not listening, so that the port stays free for the leader alone
            held = self._stack.enter_context(socket.socket())
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", 0))
            self.leader = f"127.0.0.1:{held.getsockname()[1]}"
        return self

    def __exit__(self, *_):
        self._stack.close()

    def __getitem__(self, name):
        return self.nodes[name]

    def start(self, name, key=KEY):
        arguments, prefix = ["--node", name, "--join", self.leader, *["--lead"] * (name == "a")], ()
        if IN_NAMESPACES:
            arguments += ["--listen", f"10.77.2.{NAMES.index(name) + 1}:0", "--behind-proxy"]
            prefix = "ip", "netns", "exec", f"recloser-{name}"
        node = Node(self.conf, self.folder / name, *arguments, env={"RECLOSER_CLUSTER_KEY": key}, prefix=prefix)
        self.nodes[name] = self._stack.enter_context(node)
        return node

    def start_all(self, plants):
        for name in NAMES:
            self.start(name)
        self.await_whole(plants)

    def states(self, name):
        return {row["node"]: row["state"] for row in self[name].get("/v1/nodes")}

    def owners(self, name):
        return {plant: row["node"] for row in self[name].get("/v1/nodes") for plant in row["plants"]}

    def await_whole(self, plants):
        """Every node sees every other, and they agree on who owns each of these plants."""

        def whole():
            owners = [self.owners(name) for name in self.nodes]
            all_up = all(self.states(name) == dict.fromkeys(self.nodes, "up") for name in self.nodes)
            return (
                all_up and owners[0].keys() >= set(plants) and len({json.dumps(o, sort_keys=True) for o in owners}) == 1
            )

        until(whole, 60)

    def cut(self, name):
        """Frames to and from the node vanish, with no error to either side."""
        ip(f"link set fleet-{name} nomaster")

    def mend(self, name):
        ip(f"link set fleet-{name} master fleet")
