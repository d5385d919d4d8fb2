import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from recloser.supervision.cli import cli
from recloser.testing import run_route


def new_port(*arguments):
    return CliRunner().invoke(cli, ["new-port", *map(str, arguments)])


def test_the_scaffolds_own_test_passes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert 'spam-score: {type: "spam_score_port:SpamScorePort"}' in new_port("spam-score").output
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "2 passed" in tested.stdout, tested.stdout


@pytest.mark.parametrize("name", ["email", "call", "class"])
def test_the_printed_type_works_in_a_conf(conf, name):
    made = json.loads(new_port(name, "--conf", conf(), "--json").output)
    folder = conf({name: {"type": made["type"]}}, {"try": [{"to": name}]})
    assert run_route(folder, "try", {"text": "abc"}).case.body == {"score": 3}


def test_nothing_is_overwritten_and_a_bad_name_is_refused(tmp_path):
    (tmp_path / "test_score_port.py").write_text("mine")
    assert [new_port(name, "--conf", tmp_path).exit_code for name in ("score", "../up", "9lives", "")] == [2] * 4
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("test_score_port.py", "mine")]
