"""The pages about ports, and the example, do what they say."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from recloser import ok, retryable
from recloser.actors.model.breaker_rules import TRANSITIONS
from recloser.supervision.conf.loader import load
from recloser.testing import run_route
from tests.harness.manual import blocks, page

ROOT = Path(__file__).parents[2]
TICKETS = ROOT / "examples" / "tickets"


@pytest.mark.parametrize("name", ["ports", "http-port"])
def test_each_registry_on_a_page_loads(name, conf, monkeypatch):
    for variable in ("SHOP_TOKEN", "ERP_CLIENT_SECRET"):
        monkeypatch.setenv(variable, "not-a-real-one")
    registries = blocks(page(f"reference/{name}"), "yaml")
    assert registries
    for registry in registries:
        assert load(conf(files={"registry.yaml": registry})).registry.ports


def test_the_breakers_table_is_the_one_in_the_code():
    rows = re.findall(r"^\| (`\w+`|any) \| `(\w+)` \| `(\w+)` \| \S", page("reference/ports"), re.M)
    documented = {
        (phase, event): then
        for state, event, then in rows
        for phase in ("closed", "open", "half_open")
        if state in ("any", f"`{phase}`")
    }
    assert documented == TRANSITIONS


def test_the_example_triages_every_ticket():
    env = {name: value for name, value in os.environ.items() if name != "MODEL_URL"}
    ran = subprocess.run([sys.executable, TICKETS / "demo.py", "--json"], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    teams = {case["body"]["ticket"]: case["body"]["team"] for case in map(json.loads, ran.stdout.splitlines())}
    assert teams == {"T-1": "billing", "T-2": "technical", "T-3": "other"}
    assert "verified 3 notification" in ran.stderr


def test_the_example_marks_a_ticket_that_the_model_could_not_classify(monkeypatch):
    for name in ("HELPDESK_URL", "MODEL_URL", "WEBHOOK_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    monkeypatch.setenv("MODEL", "small")
    monkeypatch.setenv("WEBHOOK_SECRET", "whsec_" + "a" * 32)
    fakes = {"helpdesk": {"id": "T-1", "text": "Help"}, "classifier": retryable("connect"), "webhook": ok()}
    case, calls = run_route(TICKETS / "conf", "triage", {"ticket": "T-1"}, fakes)
    assert (case.degraded, calls[-1].body) == (["unclassified"], {"ticket": "T-1", "team": "other"})
