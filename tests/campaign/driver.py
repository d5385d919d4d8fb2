"""Feeds a node with cases while it is harmed, then lets it finish."""

import http.client
import json
import logging
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

from tests.campaign.checker import Send, check
from tests.campaign.harms import HARMS, KILLS, Harms
from tests.harness.confs import write_conf
from tests.harness.node import Node, until
from tests.harness.service import Service

PLANTS = [f"plant_{n}" for n in range(6)]
BATCH = 20
SINGLES_EVERY = 5
STALLED_S = 90
"""In the calm, cases count as stuck once none has ended for this long."""
UNANSWERED = OSError, http.client.HTTPException

ROUTE = {
    "serial_key": "body.line",
    "steps": [
        {
            "multicast": {"parallel": True, "aggregation": "collect_all", "steps": [{"to": "draft"}, {"to": "draft"}]},
            "into": "drafts",
        },
        {"choice": [{"when": "body.isolate", "steps": [{"to": "isolated", "into": "extra"}]}]},
        {"to": {"port": "ledger", "body": "{n: body.n, drafts: vars.drafts}"}, "into": "ledger"},
        {"to": "draft", "into": "wording"},
        {"to": {"port": "sink", "body": "{n: body.n, wording: vars.wording, ledger: vars.ledger}"}, "into": "sink"},
        {"set_body": "{ledger: vars.ledger, sink: vars.sink[0]}"},
    ],
}


def _submissions(cases):
    """Batches whose items share serial keys, and single items, which start before their first commit has ended."""
    for turn, first in enumerate(range(0, cases, BATCH)):
        numbers, plant = range(first, min(cases, first + BATCH)), PLANTS[turn % len(PLANTS)]
        if turn % SINGLES_EVERY:
            yield plant, [{"n": n, "line": n % 15, "isolate": n % 50 == 0} for n in numbers]
        else:
            yield from ((plant, [{"n": n, "line": f"own-{n}", "isolate": n % 50 == 0}]) for n in numbers)


class Campaign:
    def __init__(self, folder, seed, *, skip_commit=False):
        self.folder, self.seed, self.random = folder, seed, Random(seed)
        self.accepted, self.sink, self.done = {}, [], Counter()
        self.lose_replies = self._allowed = 0
        self.node_is_up, self._over = threading.Event(), False
        folder.mkdir(exist_ok=True)
        (folder / "ledger.ndjson").touch()
        if skip_commit:
            (folder / "skip-commit").touch()

    def run(self, cases, kills, harms=HARMS):
        """Does each of `harms` once, and then draws from them by weight until there have been `kills`."""
        with Service() as self.service, Node(self._conf(), self.folder / "data", workers=2) as self.node:
            self.service.on("/sink", self._receive)
            self.node_is_up.set()
            (feeder := threading.Thread(target=self._feed, args=[cases], daemon=True)).start()
            try:
                self._harm(cases, kills, harms)
                self._calm(feeder)
            finally:
                self._over = True
            return self._report(cases)

    def _conf(self):
        never_opens = {"breaker": {"consecutive_failures": 1000, "error_rate": 1, "window": 1000}}
        ports = {
            "draft": {"type": "campaign_ports:Draft", **never_opens},
            "isolated": {"type": "campaign_ports:Isolated", "processes": 1, **never_opens},
            "ledger": {"type": "campaign_ports:Ledger", "side_effect": True},
            "sink": self.service.entry("/sink", side_effect=True),
        }
        return write_conf(
            self.folder / "conf",
            ports,
            {"work": ROUTE},
            PLANTS,
            {"campaign_ports.py": Path(__file__).with_name("campaign_ports.py").read_text()},
            defaults={"max_attempts": 100, "backoff": {"initial_ms": 20, "max_ms": 1500}, "breaker": {"open_ms": 100}},
            supervision={"heartbeat_timeout_ms": 1500, "within_ms": 1},  # so that the budget never slows the faults
        )

    def _receive(self, got, request):
        self.service.received.clear()
        attempt = int(got.headers["X-Attempt"])
        self.sink.append(Send(got.json["n"], got.headers["Idempotency-Key"], attempt, got.data))
        if self.lose_replies:
            self.lose_replies -= 1
            request.transport.abort()
        return [attempt]

    def _feed(self, cases):
        """As a careful client: it sends again, under the same key, until every item is acknowledged."""
        for plant, items in _submissions(cases):
            while items[0]["n"] >= self._allowed or not (results := self._submit(plant, items)):
                if self._over:
                    return
                time.sleep(0.01)
            self.accepted.update((item["n"], (plant, got["case_id"])) for item, got in zip(items, results, strict=True))

    def _submit(self, plant, items):
        self.node_is_up.wait()
        path, key = f"/v1/plants/{plant}/routes/work", {"Idempotency-Key": f"from-{items[0]['n']}"}
        with suppress(*UNANSWERED):
            if len(items) == 1:
                reply = self.node.request("POST", path, items[0], key)
                return [reply.json] if reply.status == 202 else None
            reply = self.node.request("POST", f"{path}?batch=true", items, key)
            if reply.status == 202 and all("case_id" in result for result in reply.json["results"]):
                return reply.json["results"]
        return None

    def _harm(self, cases, kills, weights):
        harms, unseen = Harms(self), list(weights)
        while unseen or self.kills < kills:
            name = unseen[0] if unseen else self.random.choices(list(weights), list(weights.values()))[0]
            self._allowed = max(self._allowed, cases * (self.kills + 1) / kills)
            self._let_work_begin(cases // kills, min(cases, self._allowed))
            with suppress(*UNANSWERED):
                if getattr(harms, name)():
                    self.done[name] += 1
                    unseen = unseen[1:]
                    logging.info("%s; %d kills, %d sent", name, self.kills, len(self.sink))
                elif len(self.sink) >= cases:  # no work is left for it to land on
                    unseen, weights = unseen[1:], weights | {"kill_worker": KILLS["kill_worker"]}

    def allow_more(self):
        """For a fault that needs work to land on."""
        self._allowed = max(self._allowed, len(self.accepted) + 1)

    @property
    def kills(self):
        return sum(self.done[name] for name in KILLS)

    def _let_work_begin(self, cases_a_kill, allowed):
        """So that a fault lands on work in flight, wherever the machine's speed has got it to."""
        goal, owed = len(self.sink) + self.random.randint(1, max(1, cases_a_kill // 2)), allowed - 5 * cases_a_kill
        with suppress(TimeoutError):
            until(lambda: len(self.sink) >= goal, 0.2)
        with suppress(TimeoutError):
            until(lambda: len(self.accepted) >= owed and len(self.sink) >= min(owed, len(self.accepted)), 5)

    def _calm(self, feeder):
        self._allowed, self.lose_replies = float("inf"), 0
        last, since = None, time.monotonic()
        while time.monotonic() - since < STALLED_S:
            fed = not feeder.is_alive()
            with suppress(*UNANSWERED):
                counts = [plant["counts"] for plant in self.node.get("/v1/plants")]
                if fed and len(counts) == len(PLANTS) and not any(count.get("open") for count in counts):
                    return
                if len(counts) == len(PLANTS) and (ended := sum(c.get("terminal", 0) for c in counts)) != last:
                    last, since = ended, time.monotonic()
            time.sleep(0.1)

    def _ended(self):
        for plant in PLANTS:
            ids = [case_id for owner, case_id in self.accepted.values() if owner == plant]
            for first in range(0, len(ids), 500):
                page = ids[first : first + 500]
                reply = self.node.request("POST", f"/v1/plants/{plant}/cases/lookup", {"case_ids": page})
                if reply.status == 200:
                    yield from reply.json["cases"]
                else:
                    replies = (self.node.request("GET", f"/v1/plants/{plant}/cases/{case_id}") for case_id in page)
                    yield from (reply.json for reply in replies if reply.status == 200)

    def _report(self, cases):
        ledger = [Send(*json.loads(line)) for line in (self.folder / "ledger.ndjson").read_text().splitlines()]
        ended = {case["case_id"]: case for case in self._ended()}
        accepted = {n: case_id for n, (_, case_id) in self.accepted.items()}
        broken = check(accepted, ended, {"ledger": ledger, "sink": self.sink})
        broken["never_accepted"] = sorted(set(range(cases)) - accepted.keys())
        stored = json.loads(self.node.cli("verify", "--json", timeout=3600).stdout)
        broken["store"] = stored["problems"] + [f"it holds {stored['cases']} cases"] * (stored["cases"] != cases)
        return {
            "seed": self.seed,
            "cases": len(accepted),
            "kills": self.kills,
            "faults": dict(self.done),
            "sends": len(ledger) + len(self.sink),
            "resends": sum(len(sends) - len({send.n for send in sends}) for sends in (ledger, self.sink)),
            "broken": {kind: len(found) for kind, found in broken.items()},
            "examples": {kind: found[:5] for kind, found in broken.items() if found},
        }
