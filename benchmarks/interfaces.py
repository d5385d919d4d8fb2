"""Each long-running feature through the CLI, HTTP and the Python client, at a usual size and at ten times that."""

import hmac
import itertools
import json
import statistics
from functools import partial

from benchmarks import rig
from recloser import Client
from tests.harness.confs import write_conf
from tests.harness.node import cli, until

SIZES = (200, 2000)
SECRET = "a-webhook-secret-for-the-benchmark"
PORTS = {
    "echo": {"type": "benchmarks.segments:Echo"},
    "send": {"type": "benchmarks.workload.local_ports:Receipt", "side_effect": True},
}
UNDONE = {"to": "send", "undo": [{"to": "send"}]}
CHILD = {"enqueue": {"route": "plain", "body": "body", "wait": True}}


def _caught(steps):
    return [{"do_try": {"steps": steps, "catch": [{"steps": [{"set_body": "`0`"}]}]}}]


MANY_CASES = {
    "plain": [{"to": "echo"}],
    "sleep": [{"sleep": "10ms"}],
    "loop": [{"loop": {"steps": [{"to": "echo"}], "until": "case.index == `2`"}}],
    "saga": _caught([{"saga": {"steps": [UNDONE, {"fail": "declined"}]}}]),
    "child": [CHILD],
    "state_add": [{"state_add": {"key": "'total'", "by": "`1`"}}],
}
"""The size is the number of cases. The route `python` is one more."""
ONE_CASE = {
    "loop_rounds": [
        {"set_var": {"last": "body[-1]"}},
        {"set_body": "`0`"},
        {"loop": {"steps": [{"to": "send"}], "until": "case.index == vars.last"}},
    ],
    "saga_steps": _caught(
        [{"saga": {"steps": [{"split": {"expression": "body", "steps": [UNDONE]}}, {"fail": "no"}]}}]
    ),
    "children": [{"split": {"expression": "body", "parallel": True, "steps": [CHILD]}}],
}
"""The size is that of the work within one case."""
PYTHON_ROUTE = """
from recloser import route

@route
async def python(ctx, body):
    return await ctx.call("echo", body)
"""

_numbers = itertools.count()


class Interfaces:
    def __init__(self, node):
        self.node = node
        self.client = Client(node.url, node.token, plant="acme")

    def command(self, *arguments, stdin=None):
        done = cli(*arguments, "--data", self.node.data, stdin=stdin, env=rig.ENV)
        assert done.returncode == 0, done.stdout + done.stderr

    def run(self, route, bodies):
        def over_http():
            results = self.node.post(f"/v1/plants/acme/routes/{route}?batch=true&wait=60", bodies)["results"]
            assert {case["outcome"] for case in results} == {"completed"}

        return {
            "cli": partial(
                self.command, "submit", "-", "--route", route, "--plant", "acme", "--wait", stdin=json.dumps(bodies)
            ),
            "http": over_http,
            "python": lambda: [case.result() for case in self.client.submit_batch(route, bodies)],
        }

    def on_one_case(self, waiting):
        """`waiting` gives a new case and its key each time."""
        node = self.node
        cases = "/v1/plants/acme/cases"
        return {
            "signal": {
                "cli": lambda: self.command("cases", "signal", next(waiting)[0], "go", "1"),
                "http": lambda: node.post(f"{cases}/{next(waiting)[0]}/signals/go", 1),
                "python": lambda: self.client.signal("approval", next(waiting)[1], "go", 1),
            },
            "find_by_key": {
                "cli": lambda: self.command("cases", "list", "--key", next(waiting)[1]),
                "http": lambda: node.get(f"{cases}?key={next(waiting)[1]}"),
                "python": lambda: self.client.find("approval", next(waiting)[1]),
            },
            "show": {
                "cli": lambda: self.command("cases", "show", next(waiting)[0], "--bodies"),
                "http": lambda: node.get(f"{cases}/{next(waiting)[0]}"),
                "python": lambda: self.client.case(next(waiting)[0]).view(),
            },
            "cancel": {
                "cli": lambda: self.command("cases", "cancel", next(waiting)[0]),
                "http": lambda: node.post(f"{cases}/{next(waiting)[0]}/cancel", {}),
                "python": lambda: self.client.case(next(waiting)[0]).cancel(),
            },
            "add_plant": {
                "cli": lambda: self.command("plants", "add", f"p{next(_numbers)}"),
                "http": lambda: self.put(f"/v1/plants/p{next(_numbers)}"),
            },
            "webhook": {"http": self.deliver},
        }

    def put(self, path):
        assert self.node.request("PUT", path, {}).status < 300

    def deliver(self):
        body = json.dumps({"n": next(_numbers)}).encode()
        signature = hmac.new(SECRET.encode(), body, "sha256").hexdigest()
        headers = {"X-Hub-Signature-256": f"sha256={signature}", "X-GitHub-Delivery": signature}
        self.node.post("/v1/plants/acme/webhooks/pushes", body, headers | {"Content-Type": "application/json"})

    def waiting_cases(self, count):
        keys = [f"order-{next(_numbers)}" for _ in range(count)]
        cases = self.client.submit_batch("approval", [{"id": key} for key in keys])
        until(lambda: self.node.get("/v1/plants")[0]["counts"].get("queued", 0) == 0, 120)
        return zip((case.id for case in cases), keys, strict=True)


def _ms(actions, times):
    return {
        interface: round(statistics.median(rig.seconds_of(action) for _ in range(times)) * 1000, 1)
        for interface, action in actions.items()
    }


def _at_size(size):
    approval = {"intake": {"key": "body.id"}, "steps": [{"wait": {"signal": "go"}}]}
    routes = MANY_CASES | ONE_CASE | {"approval": approval}
    webhooks = {"pushes": {"route": "plain", "scheme": "github", "secret": SECRET}}
    with rig.scratch() as folder:
        conf = write_conf(folder / "conf", PORTS, routes, files={"routes/python.py": PYTHON_ROUTE}, webhooks=webhooks)
        with rig.start_node(conf, folder / "data") as node:
            user = Interfaces(node)
            items = list(range(size))
            figures = {route: _ms(user.run(route, items), 3) for route in (*MANY_CASES, "python")}
            figures |= {route: _ms(user.run(route, [items]), 3) for route in ONE_CASE}
            waiting = user.waiting_cases(size * 10)
            return figures | {name: _ms(actions, 5) for name, actions in user.on_one_case(waiting).items()}


def measure():
    """Milliseconds at each size. The commands on one case run beside ten times as many waiting cases."""
    small, large = map(_at_size, SIZES)
    return {name: {way: f"{ms} -> {large[name][way]}" for way, ms in ways.items()} for name, ways in small.items()}
