"""A node on a machine that is not a roomy Linux server."""

import json
import os
import signal
from pathlib import Path

import psutil

from tests import harness
from tests.harness.node import cli, is_alive, until

WITHOUT_LINUX = {"PYTHONPATH": str(Path(harness.__file__).with_name("without_linux"))}
PORTS = """
    import os, subprocess
    from recloser import PortActor, ok

    class Probe(PortActor):
        def handle(self, call):
            return ok({"pid": os.getpid(), "system": os.uname().sysname})

    class Daemon(PortActor):
        def handle(self, call):
            return ok(int(subprocess.check_output("setsid sleep 0.3 > /dev/null & echo $!", shell=True)))
"""


def folder_of(conf):
    ports = {"probe": {"type": "own:Probe"}, "daemon": {"type": "own:Daemon"}}
    return conf(ports, {name: [{"to": name}] for name in ports}, ["acme"], {"own.py": PORTS})


def node_processes(node):
    """Without Linux they are not the launcher's descendants."""
    supervisor = psutil.Process(node.actor("node")["pid"])
    return [supervisor, *supervisor.children(recursive=True)]


def test_without_linux_a_node_heals_and_dies_with_its_launcher(conf, start_node):
    node = start_node(folder_of(conf), env=WITHOUT_LINUX)
    first = node.submit("probe", {}, wait=20)
    assert first["body"]["system"] == "Darwin"
    for shard in (node.data / "store").glob("*.mdb"):
        assert shard.stat().st_blocks * 512 >= shard.stat().st_size
    assert max(shard.stat().st_size for shard in (node.data / "store").glob("shard-*.mdb")) > 1 << 20

    isolated = psutil.Process(first["body"]["pid"])
    os.kill(node.actor("worker-0")["pid"], signal.SIGKILL)
    until(lambda: node.actor("worker-0")["restarts"] and node.actor("worker-0")["state"] == "running")
    assert not is_alive(isolated)

    (node.conf / "routes/added.yaml").write_text("steps: [{set_body: \"'reloaded'\"}]")
    node.post("/v1/reload")
    (node.conf / "routes/added.yaml").unlink()
    family = node_processes(node)
    os.kill(node.actor("node")["pid"], signal.SIGKILL)
    until(lambda: node.events("the node died"))
    assert not any(map(is_alive, family))
    assert node.submit("added", {}, wait=20)["body"] == "reloaded"
    assert node.case(first)["state"] == "terminal"

    os.kill(node.submit("probe", {}, wait=20)["body"]["pid"], signal.SIGSTOP)
    family = node_processes(node)
    node.kill()
    until(lambda: not any(map(is_alive, family)))


def test_a_node_and_its_commands_fit_in_a_small_address_space(conf, start_node):
    small = ["sh", "-c", f'ulimit -v {8 << 20}; exec "$@"', "sh"]
    node = start_node(folder_of(conf), prefix=small)
    case = node.submit("probe", {}, wait=20)
    assert node.stop() == 0

    listed = cli("cases", "list", "--json", "--data", node.data, prefix=small)

    assert case["state"] == "terminal"
    assert [row["case_id"] for row in json.loads(listed.stdout)] == [case["case_id"]]


def test_a_daemon_that_a_port_started_leaves_no_zombie(conf, start_node):
    node = start_node(folder_of(conf))
    daemon = node.submit("daemon", {}, wait=20)["body"]
    until(lambda: not psutil.pid_exists(daemon), 5)
