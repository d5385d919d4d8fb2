"""`run` and `submit`, on a route that has nothing to do with energy."""

import json

import pytest

from tests.harness.commands import ask, recloser
from tests.harness.node import cli
from tests.harness.service import hang

ROUTE = [
    {
        "choice": [
            {"when": "body.skip", "steps": [{"stop": "skipped"}]},
            {"when": "body.bad", "steps": [{"fail": "bad"}]},
        ]
    },
    {"to": "echo"},
]


@pytest.fixture
def folder(conf, service):
    return conf({"echo": service.entry("/echo")}, {"pass": ROUTE}, ["acme", "bolt"])


@pytest.fixture
def run(folder, tmp_path):
    def run(text, *arguments):
        (tmp_path / "items.json").write_text(text)
        options = "--conf", folder, "--data", tmp_path / "data", "--workers", 1
        return cli("run", "items.json", *options, *arguments, cwd=tmp_path)

    return run


def cases_in(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_each_item_goes_to_its_plant_and_a_stop_is_no_failure(run):
    done = run('{"plant_id": "bolt", "n": 1}\n\n{"plant_id": "acme", "skip": true}\n{"plant_id": "bolt"}\n', "--json")
    assert done.returncode == 0, done.stderr
    assert [(case["plant_id"], case["outcome"]) for case in cases_in(done)] == [
        ("bolt", "completed"),
        ("acme", "stopped"),
        ("bolt", "completed"),
    ]
    assert cases_in(done)[0]["body"] == {"plant_id": "bolt", "n": 1}


def test_a_failed_case_exits_with_1_and_the_table_says_why(run):
    done = run('[{"bad": true}, {"text": "\\u001b[31mred"}]', "--plant", "acme")
    assert done.returncode == 1
    assert done.stdout.splitlines()[1].split()[:4] == ["items.json:1", "acme", "failed_infra", "bad"]
    assert "2 item(s): 1 failed_infra, 1 completed" in done.stdout
    assert "\x1b" not in done.stdout


def test_bad_items_are_named_by_file_and_line_and_the_others_run(run):
    lines = [
        '{"plant_id": "acme"}',
        '{"plant_id": ',
        '{"plant_id": "acmi"}',
        "{}",
        '{"plant_id": "acme", "n": 1e400}',
    ]
    done = run("\n".join([*lines, lines[0]]), "--json")
    assert done.returncode == 2
    assert [case["outcome"] for case in cases_in(done)] == ["completed", "completed"]
    refusals = dict(line.split(": refused: ") for line in done.stderr.splitlines())
    assert list(refusals) == [f"items.json:{line}" for line in (2, 3, 4, 5)]
    for words, refusal in zip(("not valid JSON", "acmi", "plant_id", "past 1e308"), refusals.values(), strict=True):
        assert words in refusal


def test_on_a_route_with_a_key_a_mended_file_adds_only_the_mended_item(run, service, conf):
    conf({"echo": service.entry("/echo")}, {"pass": {"intake": {"key": "body.n"}, "steps": ROUTE}})
    options = "--plant", "acme", "--json"
    assert run('{"n": 1}\n{"n": \n{"n": 3}', *options).returncode == 2
    done = run('{"n": 1}\n{"n": 2}\n{"n": 3}', *options)
    assert [case["duplicate"] for case in cases_in(done)] == [True, False, True]
    assert sorted(request.json["n"] for request in service.received) == [1, 2, 3]


@pytest.mark.parametrize("steps", [ROUTE, [{"wait": "go"}]], ids=["ended", "waiting"])
def test_an_item_whose_key_has_other_content_is_reported_as_not_run(run, service, conf, steps):
    conf({"echo": service.entry("/echo")}, {"pass": {"intake": {"key": "body.n"}, "steps": steps}})
    done = run('{"n": 1}\n{"n": 1, "more": 2}', "--plant", "acme", "--timeout", 1)
    assert done.returncode == 2
    assert "1 conflict" in done.stdout
    assert "items.json:2: not run: case " in done.stderr


def test_a_case_still_waiting_at_the_timeout_is_reported_and_goes_on_at_the_next_start(
    run, service, folder, start_node, tmp_path
):
    service.on("/echo", hang)
    done = run('{"n": 1}', "--plant", "acme", "--timeout", 0.2, "--json")
    assert done.returncode == 1
    assert "1 case(s) are not finished" in done.stderr

    service.on("/echo", {"late": True})
    assert start_node(folder, data=tmp_path / "data").case(cases_in(done)[0], wait=20)["body"] == {"late": True}


def test_submit_reads_standard_input_and_can_wait(folder, start_node):
    node = start_node(folder)
    (accepted,) = cases_in(node.cli("submit", "-", "--plant", "acme", "--json", stdin='{"n": 1}'))
    (waited,) = cases_in(node.cli("submit", "-", "--plant", "acme", "--json", "--wait", stdin='{"n": 2}'))
    assert node.case(accepted, wait=20)["body"] == {"n": 1}
    assert (waited["state"], waited["body"]) == ("terminal", {"n": 2})


def test_submit_with_no_node_says_how_to_start_one(tmp_path):
    done = cli("submit", "-", "--data", tmp_path / "none", stdin="{}")
    assert done.returncode == 1
    assert "recloser serve" in done.stderr


def test_a_data_folder_is_not_run_under_the_sample_conf_by_a_slip(run, folder, tmp_path):
    assert run("{}", "--plant", "acme").returncode == 0
    for command in (["run"], ["serve", "--listen", "127.0.0.1:0"]):
        done = cli(*command, "--data", tmp_path / "data")
        assert done.returncode == 2
        assert f"last ran with the conf in {folder}" in done.stderr


def test_a_stopped_node_is_pruned_by_the_retention_of_its_own_conf(run, folder, tmp_path):
    assert run("{}", "--plant", "acme").returncode == 0
    (folder / "plants/acme.yaml").write_text("retention_ms: 0")
    assert ask(None, "prune", "--data", tmp_path / "data")["cases"] == 1


def test_the_samples_are_not_run_for_a_conf_without_their_plants(folder, tmp_path):
    assert "name a FILE" in recloser(None, "run", "--conf", folder, "--data", tmp_path / "data", expect=2).stderr


def test_the_admin_token_goes_only_to_its_own_node(start_node, folder, service):
    node = start_node(folder)
    assert "RECLOSER_TOKEN" in recloser(node, "status", "--url", service.url(""), expect=2).stderr
    assert service.received == []
    assert ask(node, "status", "--url", node.url)["running"]


def test_a_timeout_makes_submit_wait(start_node, folder, service):
    service.on("/echo", hang)
    done = start_node(folder).cli("submit", "-", "--plant", "acme", "--timeout", 0, stdin="{}")
    assert done.returncode == 1
    assert "1 case(s) are not finished" in done.stderr


def test_a_conf_with_no_plant_is_told_to_add_one(conf, tmp_path):
    folder = conf(routes={"pass": [{"set_body": "body"}]}, plants=[])
    assert "has no plant" in recloser(None, "run", "-", "--conf", folder, "--data", tmp_path / "data", expect=2).stderr
