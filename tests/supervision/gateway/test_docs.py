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
from recloser.supervision.conf.model import Registry
from tests.harness.endpoints import ENDPOINTS

ROOT = Path(__file__).parents[3]
API, SECURITY = ((ROOT / "docs" / page).read_text() for page in ("api.md", "security.md"))


def block(page, kind):
    [text] = re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)
    return text


def shell(node, script):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "RECLOSER_DATA": str(node.data)}
    command = ["sh", "-ec", script.replace("http://127.0.0.1:8420", node.url)]
    return subprocess.run(command, cwd=ROOT, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.skipif(not shutil.which("curl"), reason="the page uses curl")
def test_the_first_request_gives_the_case_shown(start_node):
    case, shown = json.loads(shell(start_node(ROOT / "conf"), block(API, "sh"))), json.loads(block(API, "json"))
    assert {key: case[key] for key in shown} == shown


def test_the_token_commands_run(start_node):
    listing = shell(start_node(ROOT / "conf"), block(SECURITY, "sh"))
    assert re.search(
        r"prometheus +\* +read +active.*\n.*night shift +pune_forge, surat_mill +operate +revoked", listing
    )


def test_each_path_listed_exists_with_that_scope():
    rows = set(re.findall(r"^\| `(GET|POST) (\S+)` \| `(\w+)`", API, re.MULTILINE))
    assert rows and rows <= {(known.method, known.template, known.scope) for known in ENDPOINTS}


def test_the_limits_shown_are_the_defaults(conf):
    assert load(conf(files={"registry.yaml": block(API, "yaml")})).registry == Registry()


def test_the_secrets_of_the_example_are_masked(conf, monkeypatch):
    monkeypatch.setenv("ERP_CODE", "the-code")
    monkeypatch.setenv("ERP_TOKEN", "the-token")
    scrubber = load(conf(files={"registry.yaml": block(SECURITY, "yaml")})).scrubber
    assert scrubber.text("the-code the-token") == "[secret] [secret]"
