"""`backup`, `restore`, `verify` and `prune`, and a store that is full."""

import json
import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import lmdb
import psutil
import pytest

from recloser.ports.store import keys
from recloser.ports.store.checksums import with_checksum
from recloser.ports.store.folder import DataFolder
from tests.harness.confs import write_conf
from tests.harness.node import Node, cli, until

ROOT = Path(__file__).parents[3]
ECHO = [{"set_body": "body"}]
UPLOAD = [{"streaming_split": {"format": "lines", "steps": ECHO}}]
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def done(result, status=0):
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout) if "--json" in result.args else result.stdout + result.stderr


def counts(node):
    return node.get("/v1/plants")[0]["counts"]


def fill(node):
    """Submits until the store refuses. Returns the cases that were acknowledged."""
    accepted = []
    while (reply := node.request("POST", "/v1/plants/acme/routes/r?wait=30", "x" * 20_000)).status == 200:
        accepted.append(reply.json)
        assert len(accepted) < 2000
    assert (reply.status, reply.json["code"]) == (503, "store_down")
    return accepted


def is_well(node):
    return node.request("GET", "/readyz").status == 200 and not any(a["active"] for a in node.get("/v1/alerts"))


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A data folder with three final cases and a queued one, and a backup of it."""
    folder = tmp_path_factory.mktemp("stopped")
    with Node(write_conf(folder / "conf", routes={"r": ECHO, "upload": UPLOAD}), folder / "data") as node:
        node.submit("upload", b"a\nb\n", wait=30)
        for n in range(2):
            node.submit("r", n, wait=30)
        node.post("/v1/plants/acme/pause")
        node.submit("r", "queued")
        node.stop()
    done(cli("backup", folder / "backup", "--data", folder / "data"))
    return folder


@pytest.fixture
def copy(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "copy")


def test_a_backup_under_load_restores_paused_with_all_that_was_acknowledged(conf, service, start_node, tmp_path):
    folder = conf({"sink": service.entry("/sink", side_effect=True)}, {"r": [{"to": "sink"}]}, ["acme", "idle"])
    node, accepted, enough = start_node(folder), [], threading.Event()
    (node.data / "cards/acme").mkdir(parents=True)
    (node.data / "cards/acme/card.json").write_text("{}")

    def load():
        while not enough.wait(0.002):
            accepted.append(node.submit("r", [len(accepted)], key=str(len(accepted))))

    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load)
        try:
            before = list(until(lambda: accepted[20:] and accepted))
            done(node.cli("backup", tmp_path / "backup"))
            assert done(node.cli("verify", "--json"))["ok"]
        finally:
            enough.set()
        loading.result()
    node.kill()
    assert done(cli("restore", tmp_path / "backup", "--data", tmp_path / "new", "--json")) == {
        "paused": ["acme", "idle"],
        "revoked_tokens": 0,
    }
    service.received.clear()
    restored = start_node(folder, data=tmp_path / "new")
    assert (restored.data / "cards/acme/card.json").read_text() == "{}"
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "backup", restored.data)] == [0o700] * 2
    assert restored.submit("r", [0], key="0")["duplicate"]
    assert restored.submit("r", [-1], wait=0.2)["state"] == "queued"
    assert not service.received
    restored.post("/v1/plants/acme/resume")
    assert {restored.case(case, wait=30)["state"] for case in before} == {"terminal"}


def test_no_token_of_a_backup_works_after_a_restore_unless_they_are_kept(conf, start_node, tmp_path):
    node = start_node(conf(routes={"r": ECHO}))
    earlier, later = node.new_token("read"), node.new_token("read")
    done(node.cli("tokens", "revoke", earlier))
    done(node.cli("backup", tmp_path / "backup"))
    done(node.cli("tokens", "revoke", later))
    node.kill()

    def answers(restored):
        tokens = earlier, later, node.token, restored.new_token("read")
        return [restored.request("GET", "/v1/plants", token=token).status for token in tokens]

    assert "Revoked 1 token(s)" in done(cli("restore", tmp_path / "backup", "--data", tmp_path / "new"))
    assert answers(start_node(node.conf, data=tmp_path / "new")) == [401, 401, 401, 200]
    done(cli("restore", tmp_path / "backup", "--data", tmp_path / "kept", "--keep-tokens"))
    assert answers(start_node(node.conf, data=tmp_path / "kept")) == [401, 200, 200, 200]


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda backup: (backup / "admin.token").write_text("other"), "admin.token has changed"),
        (lambda backup: (backup / "store/shard-0.mdb").unlink(), "shard-0.mdb is missing"),
        (lambda backup: os.truncate(backup / "backup.ndjson", 150), "did not finish"),
    ],
)
def test_a_harmed_backup_is_named_and_not_restored(copy, harm, said):
    harm(copy / "backup")
    assert said in done(cli("verify", copy / "backup"), 1)
    assert said in done(cli("restore", copy / "backup", "--data", copy / "new"), 2)
    assert not (copy / "new").exists()


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("backup backup --data data", "is not empty"),
        ("backup data/inner --data data", "is inside"),
        ("backup new --data nowhere", "not a Recloser data folder"),
        ("restore backup --data data", "is not empty"),
        ("restore data --data new", "is not a backup"),
        ("serve --conf conf --data backup --listen 127.0.0.1:0", "is a backup"),
        ("prune --data data --older-than 30", "a number and a unit"),
        ("prune --data nowhere --older-than 0", "not a Recloser data folder"),
        ("prune --conf conf --data data --plant nobody", "unknown plant"),
    ],
)
def test_a_slip_is_refused_by_name(stopped, command, said):
    assert said in done(cli(*command.split(), cwd=stopped), 2)


def test_a_node_does_not_start_afresh_on_a_missing_shard(copy):
    (copy / "data/store/shard-3.mdb").unlink()
    assert "shard-3.mdb is missing" in done(
        cli("serve", "--conf", "conf", "--data", "data", "--listen", ":0", cwd=copy), 2
    )


def test_a_newer_format_is_refused(copy):
    (copy / "data/format.json").write_text('{"version": 3, "shards": 8}')
    assert "store format 3" in done(cli("verify", "--data", copy / "data"), 2)


@pytest.mark.parametrize(
    ("tag", "value", "said"),
    [
        (keys.CASE, b"\xc1", "its record fails its checksum"),
        (keys.READY, None, "missing from an index"),
        (keys.TABLES["versions"], None, "is missing"),
        (keys.COUNTS, b"\x80", "its count `terminal` is 0"),
    ],
)
def test_verify_names_a_record_that_is_damaged_or_missing(copy, tag, value, said):
    data = DataFolder(copy / "data")
    with lmdb.open(str(data.file_of(data.shard_of("acme"))), subdir=False) as env, env.begin(write=True) as writing:
        key = next(key for key, _ in writing.cursor() if key.startswith(b"acme\0" + tag))
        writing.put(key, with_checksum(key, value)) if value else writing.delete(key)
    assert said in done(cli("verify", "--data", data.path), 1)


def test_verify_survives_a_file_that_is_cut_short(copy):
    data = DataFolder(copy / "data")
    os.truncate(file := data.file_of(data.shard_of("acme")), 8192)
    assert file.name in done(cli("verify", "--data", data.path), 1)


def test_the_manuals_commands_work_on_a_stopped_node(copy):
    env = {"RECLOSER_DATA": str(copy / "data"), "RECLOSER_CONF": str(copy / "conf")}
    commands = re.findall(r"^recloser (.*?)(?: +#.*)?$", (ROOT / "docs/reference/storage.md").read_text(), re.MULTILINE)
    assert {command.split()[0] for command in commands} == {"backup", "restore", "verify", "prune"}
    for command in commands:
        done(cli(*shlex.split(command), env=env, cwd=copy))


def test_pruning_a_stopped_node_leaves_what_is_unfinished(copy):
    (copy / "data/streams/acme/.draft-x").touch()
    options = "--conf", copy / "conf", "--data", copy / "data"
    assert "every case is kept" in done(cli("prune", *options))
    (plant,) = done(cli("prune", *options, "--older-than", "0", "--json"))["plants"]
    assert [plant[name] for name in ("cases", "streams", "versions")] == [3, 1, 1]
    assert not list((copy / "data/streams/acme").iterdir())
    assert done(cli("verify", *options, "--json"))["cases"] == 1


def test_retention_deletes_old_cases_and_their_keys_outlive_them(conf, start_node):
    routes = {"r": ECHO, "fails": [{"fail": "no"}], "upload": UPLOAD}
    node = start_node(conf(routes=routes, plants={"acme": {"retention_ms": 200}, "keeps": {}}))
    kept = node.submit("r", 1, "keeps", wait=30)
    case, *_ = (node.submit(route, 1, wait=30, key="once") for route in routes)
    until(lambda: not counts(node)["terminal"] and is_well(node) and not list(node.data.glob("streams/acme/*")))
    again = node.submit("r", 1, key="once")
    assert (again["case_id"], again["duplicate"], again["reason"]) == (case["case_id"], True, "pruned")
    assert node.case(kept)["state"] == "terminal"
    node.post("/v1/plants/acme/pause")
    pinned_again = node.submit("r", "after its version was pruned")
    node.kill()
    (draft := node.data / "streams/acme/.draft-x").touch()
    conf(routes={"r": [{"fail": "changed"}]})
    node.start().post("/v1/plants/acme/resume")
    assert (node.case(pinned_again, wait=30)["state"], draft.exists()) == ("terminal", False)


def test_a_full_map_refuses_work_until_it_is_raised_or_pruned(conf, start_node):
    node = start_node(conf(routes={"r": ECHO}, store={"map_bytes": 1 << 20}))
    accepted = fill(node)
    conf(store={"map_bytes": 4 << 20})
    node.post("/v1/reload")
    until(lambda: is_well(node))
    accepted += fill(node)
    assert {node.case(case)["state"] for case in accepted} == {"terminal"}
    until(lambda: [alert for alert in node.get("/v1/alerts") if "map_bytes" in alert["message"]])
    assert "store.map_bytes" in done(node.cli("status"))
    assert done(node.cli("prune", "--older-than", "0", "--json"))["cases"] >= len(accepted)
    until(lambda: is_well(node))
    assert node.submit("r", 1, wait=30)["state"] == "terminal"
    assert done(node.cli("verify", "--json"))["ok"]


def test_nothing_is_sent_while_writes_fail_and_all_is_once_they_work(conf, service, start_node):
    ports = {"work": service.entry("/work"), "sink": service.entry("/sink", side_effect=True)}
    node = start_node(conf(ports, {"r": [{"to": "work"}, {"to": "sink"}]}))
    worker = psutil.Process(node.actor("worker-0")["pid"])
    limits = worker.rlimit(resource.RLIMIT_FSIZE)
    service.on("/work", lambda got: worker.rlimit(resource.RLIMIT_FSIZE, (0, limits[1])) or got.json)
    case = node.submit("r", [1])
    until(lambda: node.request("GET", "/readyz").status == 503)
    assert node.request("POST", "/v1/plants/acme/routes/r", [2]).json["code"] == "store_down"
    assert (node.case(case)["state"], service.at("/sink")) == ("queued", [])
    service.on("/work", lambda got: got.json)
    worker.rlimit(resource.RLIMIT_FSIZE, limits)
    assert node.case(case, wait=30)["state"] == "terminal"
    until(lambda: is_well(node))
    assert (len(service.at("/sink")), node.actor("worker-0")["restarts"]) == (1, 0)


def test_a_node_starts_on_a_full_disk_and_is_pruned_back_to_health(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=8m none {shlex.quote(str(disk))}"
    if not shutil.which("unshare") or subprocess.run([*OWN_MOUNTS, "sh", "-c", mount]).returncode:
        pytest.skip("needs a mount namespace, for a small disk of its own")
    scenario = f"from {__name__} import live_on; live_on({str(disk)!r})"
    subprocess.run(
        [*OWN_MOUNTS, "sh", "-c", f'{mount} && exec "$@"', "-", sys.executable, "-c", scenario], cwd=ROOT, check=True
    )


def live_on(disk):
    disk = Path(disk)
    node = Node(write_conf(disk.parent / "conf", routes={"r": ECHO}), disk / "data")
    node.log_file = disk.parent / "node.log"
    with node:
        accepted = fill(node)
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        assert shutil.disk_usage(disk).free == 0
        node.kill()
        node.start()
        assert {node.case(case)["state"] for case in accepted} == {"terminal"}
        fill(node)
        assert done(node.cli("prune", "--older-than", "0", "--json"))["cases"] >= len(accepted)
        until(lambda: node.request("GET", "/readyz").status == 200)
        assert node.submit("r", 1, wait=30)["state"] == "terminal"
        assert done(node.cli("verify", "--json"))["ok"]
