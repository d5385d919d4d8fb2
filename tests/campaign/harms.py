"""The faults. Each returns whether it landed, and touches only processes of the campaign's own node."""

import resource
import signal
import time
from contextlib import suppress

import psutil

from tests.harness.node import is_alive, until

KILLS = {
    "kill_worker": 50,
    "kill_worker_after_send": 15,
    "kill_gateway": 12,
    "kill_port": 6,
    "kill_node": 7,
    "kill_launcher": 1,
}
HARMS = KILLS | {"freeze": 1, "stall": 4, "restart_actor": 12, "lose_replies": 8, "outage": 3, "full_disk": 2}


class Harms:
    def __init__(self, campaign):
        self._campaign, self._node, self._random = campaign, campaign.node, campaign.random

    def _rows(self, *kinds):
        reply = self._node.request("GET", "/v1/tree")
        return [row for row in reply.json if row["kind"] in kinds] if reply.status == 200 else []

    def _one(self, kind):
        family = {process.pid: process for process in self._node.processes()}
        rows = self._rows(kind, "worker")
        pids = {row["pid"] for row in rows if row["kind"] == kind}
        if kind == "port":
            pids -= {row["pid"] for row in rows if row["kind"] == "worker"}
        found = [family[pid] for pid in sorted(pids & family.keys())]
        return self._random.choice(found) if found else None

    def _signal(self, process, number=signal.SIGKILL):
        with suppress(psutil.NoSuchProcess):
            if process and is_alive(process):
                process.send_signal(number)
                return True
        return False

    def kill_worker(self):
        return self._signal(self._one("worker"))

    def kill_gateway(self):
        return self._signal(self._one("gateway"))

    def kill_node(self):
        return self._signal(self._one("node"))

    def kill_port(self):
        if process := self._one("port"):
            return self._signal(process)
        self._campaign.allow_more()
        return False

    def kill_launcher(self):
        self._campaign.node_is_up.clear()
        self._node.kill()
        self._node.start()
        self._campaign.node_is_up.set()
        return True

    def kill_worker_after_send(self):
        (order := self._campaign.folder / "die").touch()
        self._campaign.allow_more()
        with suppress(TimeoutError):
            until(lambda: not order.exists(), 2)
        try:
            order.unlink()
        except FileNotFoundError:
            return True
        return False

    def freeze(self):
        """For good: the node has to notice. Nothing watches the launcher, so that is only ever stalled."""
        return self._signal(self._random.choice(self._node.processes()[1:] or [None]), signal.SIGSTOP)

    def stall(self):
        process = self._random.choice(self._node.processes())
        stopped = self._signal(process, signal.SIGSTOP)
        time.sleep(self._random.uniform(0.01, 0.3))
        self._signal(process, signal.SIGCONT)
        return stopped

    def restart_actor(self):
        rows = self._rows(self._random.choice(["plant", "runner", "breaker", "port"]))
        order = rows and {"path": self._random.choice(rows)["path"]}
        return bool(rows) and self._node.request("POST", "/v1/restart", order).status == 200

    def lose_replies(self):
        self._campaign.lose_replies = self._random.randint(1, 10)
        return True

    def outage(self):
        self._campaign.service.down()
        time.sleep(self._random.uniform(0.05, 0.3))
        self._campaign.service.up()
        return True

    def full_disk(self):
        """With a file size limit of zero, the kernel refuses every write of the worker's."""
        with suppress(psutil.NoSuchProcess):
            if worker := self._one("worker"):
                before = worker.rlimit(resource.RLIMIT_FSIZE)
                worker.rlimit(resource.RLIMIT_FSIZE, (0, before[1]))
                self._campaign.allow_more()
                time.sleep(self._random.uniform(0.05, 0.3))
                worker.rlimit(resource.RLIMIT_FSIZE, before)
                return True
        return False
