"""The pages on the API and on security do what they say."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from recloser.supervision.conf.loader import load
from tests.harness.commands import recloser
from tests.harness.endpoints import ENDPOINTS

ROOT = Path(__file__).parents[3]
API, SECURITY = ((ROOT / "docs/reference" / page).read_text() for page in ("api.md", "security.md"))


def block(page, kind):
    [text] = re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)
    return text


def shell(node, script):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "RECLOSER_DATA": str(node.data)}
    command = ["sh", "-ec", script.replace("http://127.0.0.1:8420", node.url)]
    return subprocess.run(command, cwd=ROOT, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.skipif(not shutil.which("curl"), reason="the page uses curl")
def test_the_first_request_gives_the_case_shown(start_node, tmp_path):
    recloser(None, "new", tmp_path / "shop")
    case = json.loads(shell(start_node(tmp_path / "shop"), block(API, "sh")))
    shown = json.loads(block(API, "json"))
    assert {key: case[key] for key in shown} == shown


def test_the_token_commands_run(conf, start_node):
    listing = shell(start_node(conf(plants={"acme": {}, "globex": {}})), block(SECURITY, "sh"))
    assert re.search(r"prometheus +\* +read +active.*\n.*night shift +acme, globex +operate +revoked", listing)


def test_each_path_listed_exists_with_that_scope():
    rows = set(re.findall(r"^\| `(GET|POST) (\S+)` \| `(\w+)`", API, re.MULTILINE))
    assert rows and rows <= {(known.method, known.template, known.scope) for known in ENDPOINTS}


def test_the_secrets_of_the_example_are_masked(conf, monkeypatch):
    monkeypatch.setenv("ERP_CODE", "the-code")
    monkeypatch.setenv("ERP_TOKEN", "the-token")
    scrubber = load(conf(files={"registry.yaml": block(SECURITY, "yaml")})).scrubber
    assert scrubber.text("the-code the-token") == "[secret] [secret]"
