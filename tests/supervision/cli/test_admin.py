"""The admin commands, against one node with two workers. Each test has plants of its own."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from recloser.supervision.cli import cli as root
from tests.harness.commands import ask, recloser
from tests.harness.confs import write_conf
from tests.harness.node import RECLOSER, Node, cli, until
from tests.harness.service import Service

PLANTS = "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
HOSTILE = "\x1b[2J[bold]x\nforged"


@pytest.fixture(scope="module")
def world():
    with Service() as service:
        service.on("/flaky", lambda got: 503 if int(got.headers["X-Attempt"]) < 3 else {"found": 1})
        service.on("/refuse", 400)
        service.on("/missing", 404)
        yield service


@pytest.fixture(scope="module")
def node(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("admin")
    ports = {name: world.entry(f"/{name}") for name in ("flaky", "refuse")}
    ports |= {name: world.entry(f"/{name}", side_effect=True) for name in ("sink", "missing")}
    routes = {"echo": [{"set_body": "body"}], "retry": [{"to": "flaky"}, {"to": "sink"}]}
    routes |= {"refused": [{"to": "refuse"}], "parks": [{"to": "missing"}]}
    routes["told"] = {"steps": [{"fail": "nope"}], "intake": {"key": "body"}}
    conf = write_conf(folder / "conf", ports, routes, PLANTS, defaults={"backoff": {"initial_ms": 5}})
    with Node(conf, folder / "data", workers=2) as running:
        yield running


def ids(cases):
    return [case["case_id"] for case in cases]


def test_show_finds_a_case_by_its_id_and_draws_each_attempt_and_wait(node):
    case_id = node.submit("retry", {}, "one", wait=30)["case_id"]
    shown = ask(node, "cases", "show", case_id)
    assert (shown["state"], shown["why"]) == ("terminal", "Its route ran to the end")
    assert [(event["what"], event["result"], event["breaker"]) for event in shown["timeline"]] == [
        ("accepted", "", None),
        ("flaky #1", "retryable", "closed"),
        ("wait", "", None),
        ("flaky #2", "retryable", "closed"),
        ("wait", "", None),
        ("flaky #3", "ok", None),
        ("sink committed", "", None),
        ("sink #1", "ok", None),
        ("ended", "terminal", None),
    ]
    drawn = recloser(node, "cases", "show", case_id).stdout
    assert all(part in drawn for part in ("flaky #2", "http_503", "█", "░"))


def test_lists_merge_every_workers_plants_newest_first_across_pages(node):
    plants = "two", "three", "four"
    assert len({node.actor(f"/{plant}")["pid"] for plant in plants}) == 2
    made = [node.submit("echo", n, plants[n % 7 % 3], wait=30) for n in range(21)]
    seen, cursor = [], ""
    while cursor is not None:
        page = node.get(f"/v1/cases?plant=two&plant=three&plant=four&limit=4&cursor={cursor}")
        seen, cursor = seen + page["cases"], page["next"]
    assert ids(seen) == ids(made)[::-1]
    cut = recloser(node, "cases", "list", "--plant", "two", "--limit", 2, "--json")
    assert ids(json.loads(cut.stdout)) == ids(case for case in made if case["plant_id"] == "two")[::-1][:2]
    assert "There are more" in cut.stderr


def test_a_bulk_redrive_takes_the_matches_alone_and_keeps_the_earlier_run_visible(node):
    failed = [node.submit("refused", n, "five", wait=30) for n in range(3)]
    other, done = node.submit("told", "x", "five", wait=30), node.submit("echo", 1, "five", wait=30)
    assert ids(ask(node, "cases", "redrive", "--plant", "five", "--reason", "http_400")) == ids(failed)
    assert [node.case(case, wait=30)["run"] for case in (*failed, other)] == [2, 2, 2, 1]
    events = [event["what"] for event in ask(node, "cases", "show", failed[0]["case_id"])["timeline"]]
    assert events == ["accepted", "refuse #1", "redriven from", "refuse #1", "ended"]
    refused = recloser(node, "cases", "redrive", done["case_id"], other["case_id"], failed[0]["case_id"], expect=1)
    assert f"{other['case_id']}: a redrive could change nothing" in refused.stderr
    assert done["case_id"] in refused.stderr and "Redrove 1 case" in refused.stdout


def test_pause_holds_cases_and_each_change_is_audited(node, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "oncall")
    ask(node, "plants", "pause", "six", "--why", "wrong tariff")
    cases = [node.submit("echo", n, "six") for n in range(3)]
    assert ask(node, "cases", "show", cases[0]["case_id"])["why"] == "It is queued, and its plant is paused"
    assert node.request("GET", "/readyz").status == 200
    assert [problem["command"] for problem in ask(node, "status", "--plant", "six")["problems"]] == [
        "recloser plants resume six"
    ]
    assert ids(ask(node, "cases", "cancel", "--plant", "six", "--state", "queued")) == ids(cases)[::-1]
    ask(node, "plants", "resume", "six")
    entries = ask(node, "audit", "--plant", "six")
    assert [entry["before"] for entry in entries] == ["paused", "queued", "queued", "queued", "running"]
    assert [entries[-1][key] for key in ("who", "user", "action", "why")] == [
        "admin",
        "oncall",
        "plants pause",
        "wrong tariff",
    ]
    assert "All is well" in recloser(node, "status", "--plant", "six").stdout


def test_a_held_breaker_is_listed_and_its_reset_lets_a_side_effect_go(node):
    ask(node, "breakers", "open", "seven", "sink")
    case = node.submit("retry", {}, "seven")
    until(lambda: node.case(case)["waiting"])
    [row] = ask(node, "breakers", "list", "--plant", "seven", "--state", "open")
    assert row.items() >= {"plant_id": "seven", "port": "sink", "provider": None, "state": "open"}.items()
    assert "--force" in recloser(node, "cases", "cancel", case["case_id"], expect=1).stderr
    ask(node, "breakers", "reset", "seven", "sink")
    assert node.case(case, wait=30)["state"] == "terminal"


def test_alerts_fold_and_can_be_cleared_and_users_text_stays_text(node):
    case = node.submit("told", HOSTILE, "eight", wait=30)
    node.submit("told", "again", "eight", wait=30)
    [alert] = ask(node, "alerts", "--plant", "eight")
    assert (alert["kind"], alert["count"], alert["active"]) == ("case_failed", 2, True)
    assert ask(node, "alerts", "--clear", "--plant", "eight", "--why", HOSTILE) == {"cleared": 1}
    assert ask(node, "status", "--plant", "eight")["problems"] == []
    for command in (["cases", "show", case["case_id"]], ["audit"]):
        assert r"\x1b[2J[bold]x\nforged" in recloser(node, *command).stdout


@pytest.mark.parametrize("path", ["/nine/breaker/sink", "/nine", "node/worker-1", "node/gateway"])
def test_restart_takes_the_paths_of_the_tree(node, path):
    before = next(row for row in ask(node, "tree") if row["path"].endswith(path))
    assert before.keys() == {"path", "kind", "plant_id", "pid", "restarts", "state"}
    ask(node, "restart", before["path"])

    def restarted():
        try:
            now = node.actor(path)
        except (OSError, StopIteration):
            return False
        return now["state"] == "running" and (now["pid"] != before["pid"] or now["restarts"] > before["restarts"])

    until(restarted)
    assert node.submit("echo", 1, "nine", wait=30)["state"] == "terminal"


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("cases show abc", "32 hex digits"),
        (f"cases show {'0' * 32}", "there is no case"),
        ("cases cancel", "name cases by their ids"),
        (f"cases redrive {'0' * 32} --state parked", "name cases by their ids"),
        ("cases list --plant onee", "did you mean `one`"),
        ("status --plant onee", "did you mean `one`"),
        ("breakers reset one sank", "did you mean `sink`"),
        ("plants pause nowhere", "unknown plant"),
        ("restart node/worker-9", "`tree` lists"),
    ],
)
def test_bad_input_is_named_and_exits_with_2(node, command, why):
    assert why in recloser(node, *command.split(), expect=2).stderr


def test_watch_repeats_until_interrupted(node):
    command = [*RECLOSER, "status", "--watch", "--json", "--data", node.data]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as watch:
        frames = [json.loads(watch.stdout.readline()) for _ in range(2)]
        watch.send_signal(signal.SIGINT)
    assert [frame["running"] for frame in frames] == [True, True] and watch.returncode == 0


def test_the_shell_completes_commands_and_the_nodes_own_names(node):
    def offered(line):
        words = {"COMP_WORDS": f"recloser {line}", "COMP_CWORD": str(len(line.split()))}
        env = {"_RECLOSER_COMPLETE": "bash_complete", "RECLOSER_DATA": str(node.data), **words}
        ran = cli(env=env)
        assert not ran.stderr
        return [row.partition(",")[2] for row in ran.stdout.split()]

    assert offered("bre") == ["breakers"]
    assert offered("plants pause t") == ["three", "two"]
    assert offered("breakers reset one fl") == ["flaky"]
    assert offered("restart node/worker-0")[0] == "node/worker-0"
    assert offered("plants move one p") == []
    script = recloser(None, "completion", "bash").stdout
    assert "_RECLOSER_COMPLETE" in script and subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0


@pytest.mark.parametrize("command", ["--help", "status", "cases list"])
def test_help_and_reads_import_nothing_heavy(node, command):
    data = [] if command == "--help" else ["--data", node.data]
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "recloser", *command.split(), *data], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert ran.returncode == 0 and "click" in loaded
    assert not loaded & {"aiohttp", "thespian", "rich", "asyncio", "lmdb", "attrs", "yaml"}


def test_help_has_examples():
    for name in ("status", "tree", "restart", "breakers", "cases", "plants", "alerts", "audit", "drill", "completion"):
        assert f"  recloser {name}" in root.commands[name].help or f"$(recloser {name}" in root.commands[name].help


def test_a_stopped_nodes_folder_gives_the_same_answers_without_its_conf(conf, start_node, world):
    ports = {"missing": world.entry("/missing", side_effect=True), "spare": world.entry("/spare")}
    node = start_node(folder := conf(ports, {"parks": [{"to": "missing"}], "echo": [{"set_body": "body"}]}))
    done, parked = node.submit("echo", 1, wait=30), node.submit("parks", 2)
    until(lambda: node.case(parked)["parked"])
    ask(node, "breakers", "open", "acme", "spare")
    reads = ["cases list", "cases list --state parked", f"cases show {parked['case_id']}", "breakers list", "alerts"]
    reads += [f"cases replay {done['case_id']}", "audit"]
    live, problems = [ask(node, *read.split()) for read in reads], ask(node, "status")["problems"]
    assert node.stop() == 0
    shutil.rmtree(folder)

    assert [ask(node, *read.split()) for read in reads] == live
    first, *rest = ask(node, "status")["problems"]
    assert (first["command"], rest) == ("recloser serve", problems)
    assert ask(node, "plants", "list")[0]["counts"]["parked"] == 1
    for change in (["plants", "pause", "acme"], ["cases", "redrive", parked["case_id"]], ["tree"]):
        assert "no node is running" in recloser(node, *change, expect=1).stderr
    assert "not a Recloser data folder" in recloser(None, "status", "--data", folder, expect=2).stderr
