"""Runs the examples of docs/reference/routes.md."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from recloser.actors.compiler.grammar import _KINDS
from recloser.actors.expressions.expression import Expression
from recloser.testing import Rehearsal
from tests.harness.commands import recloser
from tests.harness.confs import faked, write_conf
from tests.harness.manual import blocks

PAGE = (Path(__file__).parents[3] / "docs/reference/routes.md").read_text()
FILES = dict(re.findall(r"```(?:yaml|python)\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def demo(tmp_path):
    return write_conf(tmp_path / "demo", files=FILES)


def test_each_example_gives_what_it_says(demo):
    with Rehearsal(demo) as rehearsal:
        for file in (name for name in FILES if name.startswith("routes/")):
            examples = re.findall(r"^# (.*) gives (.*)$", FILES[file], re.MULTILINE)
            assert examples, file
            for body, expected in ([*map(json.loads, example)] for example in examples):
                case, _ = rehearsal.run(Path(file).stem, body)
                assert {key: case[key] for key in expected} == expected, file


def test_the_commands_work(demo):
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=demo.parent, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert '{"shout":"HI","size":2}' in done.stdout
    assert '{"items":2,"failed":0}' in done.stdout


def test_every_step_is_on_the_page():
    assert [kind for kind in _KINDS if not re.search(rf"`{kind}[:`]|^#+ {kind}$", PAGE, re.MULTILINE)] == []


def test_the_fragments_load(conf):
    fragments = [block for block in blocks(PAGE, "yaml") if not block.startswith("# ")]
    [schedule] = [block for block in fragments if block.startswith("schedule:")]
    steps = "".join(block for block in fragments if block != schedule)
    ports = faked("get_job") | faked("charge") | faked("refund") | faked("ship")
    folder = conf(ports, {"index_one": [{"set_body": "body"}]}, files={"routes/all.yaml": f"{schedule}steps:\n{steps}"})
    assert "2 route(s)" in recloser(None, "check", "--conf", folder).stdout


def test_the_refused_spellings_are_refused():
    table = PAGE.partition("| Refused | Write |")[2].partition("\n\n")[0]
    spellings = re.findall(r"^\| `(.+?)` \|", table, re.MULTILINE)
    assert spellings
    for spelling in spellings:
        with pytest.raises(ValueError):
            Expression(spelling)
