import json

import pytest
from click.testing import CliRunner

from recloser.supervision.cli import cli
from tests.harness.confs import faked

PORTS = faked("lookup") | faked("notify", side_effect=True)
MISTAKEN = """\
teir: standard
steps:
  - to: lokup
  - set_body:
      fine: body
      flag: body.ok == true
  - splitt: {}
"""
SOUND = """\
steps:
  - do_try:
      steps:
        - to: lookup
      catch:
        - codes: [timeout]
          steps:
            - stop: late
      finally:
        - degrade: checked
  - to: notify
"""


@pytest.fixture
def check(conf):
    def run(route, *arguments):
        return CliRunner().invoke(cli, ["check", "--conf", str(conf(PORTS, {"main": route})), *arguments])

    return run


def test_every_mistake_is_named_with_file_line_and_suggestion(check):
    done = check(MISTAKEN)
    assert (done.exit_code, done.stdout) == (2, "")
    expected = [(1, "`tier`"), (3, "`lookup`"), (6, "in backticks"), (7, "`split`")]
    for line, (number, suggestion) in zip(done.stderr.splitlines()[:-1], expected, strict=True):
        assert line.startswith(f"routes/main.yaml:{number}: ")
        assert suggestion in line


def test_mistakes_as_json(check):
    done = check(MISTAKEN, "--json")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["ok"], len(report["mistakes"])) == (2, False, 4)
    message = "unknown port `lokup`; did you mean `lookup`?"
    assert report["mistakes"][1] == {
        "file": "routes/main.yaml",
        "line": 3,
        "at": ["steps", 0, "to"],
        "message": message,
    }


def test_a_sound_conf_is_summed_up(check):
    done = check(SOUND)
    assert (done.exit_code, done.stdout.endswith("is valid: 1 plant(s), 2 port(s), 1 route(s).\n")) == (0, True)
    assert json.loads(check(SOUND, "--json").stdout)["routes"] == ["main"]


def test_a_folder_with_no_conf_and_an_unknown_route_are_bad_input(check, tmp_path):
    done = CliRunner().invoke(cli, ["check", "--conf", str(tmp_path / "nowhere")])
    assert (done.exit_code, "holds no registry.yaml" in done.stderr) == (2, True)
    done = check(SOUND, "--tree", "mian")
    assert (done.exit_code, "did you mean `main`" in done.stderr) == (2, True)


def test_a_route_as_a_tree(check):
    assert check(SOUND, "--tree", "main").stdout.splitlines() == [
        "main",
        "├── do_try",
        "│   ├── try",
        "│   │   └── to lookup",
        "│   ├── catch timeout",
        "│   │   └── stop late",
        "│   └── finally",
        "│       └── degrade checked",
        "└── to notify (side effect)",
    ]


def test_a_route_as_mermaid_follows_the_flow(check):
    lines = [line.strip() for line in check(SOUND, "--mermaid", "main").stdout.splitlines()]
    labels = {line.partition('"')[0].rstrip("([{"): line.split('"')[1] for line in lines if '"' in line}
    arrows = [(labels[line.split()[0]], labels[line.split()[-1]]) for line in lines if "->" in line]
    assert lines[0] == "flowchart TD"
    assert arrows == [
        ("main", "do_try"),
        ("do_try", "try"),
        ("try", "to lookup"),
        ("do_try", "catch timeout"),
        ("catch timeout", "stop late"),
        ("to lookup", "finally"),
        ("finally", "degrade checked"),
        ("degrade checked", "to notify (side effect)"),
    ]


@pytest.mark.parametrize(("form", "banned"), [("--tree", "\x1b"), ("--mermaid", "\x1b<`%")])
def test_a_routes_own_text_stays_text(check, form, banned):
    done = check([{"stop": '"]\n<script>\x1b[2J`%%{x}'}], form, "main")
    assert (done.exit_code, set(banned) & set(done.stdout)) == (0, set())
    assert len([line for line in done.stdout.splitlines() if "stop" in line and "2J" in line]) == 1
