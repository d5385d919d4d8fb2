import asyncio
import os
import signal
from contextlib import closing

import pytest
import stripe

from recloser.actors.model.secrets import Scrubber
from recloser.actors.settings.conf_errors import ConfError
from recloser.ports.http.settings import HttpSettings
from recloser.ports.store.committer import InlineCommitter
from recloser.ports.store.folder import DataFolder
from recloser.ports.store.shard import Shard
from recloser.supervision.conf.added_plants import AddedPlants
from recloser.supervision.conf.credentials import inherited
from recloser.supervision.conf.loader import load
from tests.harness.commands import recloser
from tests.harness.confs import write_conf
from tests.harness.node import until

ROUTES = {
    "call": [{"to": "api"}],
    "echo": [{"set_body": "body"}],
    "inner": {"internal": True, "steps": [{"to": "api"}]},
}
ECHO = """
    import logging
    from pathlib import Path
    from attrs import frozen
    from recloser import Application, PortActor, ok

    class Echo(PortActor):
        @frozen
        class Settings:
            api_key: str = ""
            script: str = ""

        run_time_keys = ("api_key",)

        def handle(self, call):
            raise RuntimeError(f"refused {self.settings.api_key} of {len(self.settings.api_key)} letters")

    @frozen
    class Plant:
        logo: Path | None = None

    APPLICATION = Application(plant_settings=Plant)
"""


def put(node, plant, settings, query=""):
    return node.request("PUT", f"/v1/plants/{plant}{query}", settings)


def test_an_added_plant_works_at_once_and_outlasts_kills_reloads_and_a_restore(conf, service, start_node, tmp_path):
    ports = {"api": service.entry("/api"), "own": {"type": "echo:Echo", "max_attempts": 1}}
    folder = conf(ports, ROUTES | {"own": [{"to": "own"}]}, files={"echo.py": ECHO})
    node = start_node(folder, workers=2)
    settings = {
        "ports": {
            "api": {"url": service.url("/globex"), "headers": {"X-Home": "${HOME}"}},
            "own": {"api_key": "the-tenants-own-key"},
        },
        "webhooks": {"in": {"route": "call", "scheme": "stripe", "secret": "whsec_of_globex"}},
    }
    assert put(node, "globex", settings, "?why=signed+up").status == 201

    def delivers(node, number):
        data = f'{{"id": "evt_{number}"}}'
        headers = {"Stripe-Signature": stripe.WebhookSignature.generate_signature_header(data, "whsec_of_globex")}
        receipt = node.post("/v1/plants/globex/webhooks/in", data.encode(), headers)
        assert node.case(receipt | {"plant_id": "globex"}, wait=20)["body"] == {"id": f"evt_{number}"}
        assert service.at("/globex")[-1].headers["x-home"] == "${HOME}"

    delivers(node, 1)
    message = node.submit("own", {}, "globex", wait=20)["error"]["message"]
    assert message == "RuntimeError: refused [secret] of 19 letters"
    assert node.request("POST", "/v1/plants/globex/routes/echo", ["whsec_of_globex"]).json["code"] == "secret_in_data"
    [entry] = node.get("/v1/audit")
    assert (entry["action"], entry["plant_id"], entry["why"]) == ("plants add", "globex", "signed up")

    os.kill(node.actor("/globex")["pid"], signal.SIGKILL)
    delivers(node, 2)
    node.post("/v1/reload")
    delivers(node, 3)
    recloser(node, "backup", tmp_path / "backup")
    node.kill()
    assert "the-tenants-own-key" not in node.log and "a port raised" in node.log
    recloser(None, "restore", tmp_path / "backup", "--data", tmp_path / "restored")
    restored = start_node(folder, data=tmp_path / "restored")
    restored.post("/v1/plants/globex/resume")
    delivers(restored, 4)
    assert len(service.at("/globex")) == 4


def test_a_plant_is_replaced_held_and_removed(conf, service, start_node, tmp_path):
    folder = conf({"api": service.entry("/api"), "spare": service.entry("/spare")}, ROUTES)
    node = start_node(folder)
    (tmp_path / "globex.yaml").write_text("ports: {spare: {max_attempts: 1}}")
    assert "is added" in recloser(node, "plants", "add", "globex", tmp_path / "globex.yaml").stdout
    assert node.new_token("submit", plants=["globex"])
    refused = put(node, "globex", {"mode": "shadw"})
    assert (refused.status, refused.json["code"]) == (422, "bad_conf") and "`shadow`" in refused.json["mistakes"][0]
    assert [put(node, "acme", {}).status, node.request("DELETE", "/v1/plants/acme").status] == [409, 409]
    assert [put(node, "globex", body).status for body in ([], b"{", {"a": "x" * 70_000})] == [400, 400, 413]

    conf({"api": service.entry("/api")}, ROUTES)
    node.post("/v1/reload")
    assert node.request("POST", "/v1/plants/globex/routes/echo", {}).status == 503
    assert "unknown port `spare`" in recloser(node, "status").stdout
    assert put(node, "globex", {}).status == 200

    node.post("/v1/plants/globex/pause")
    case = node.submit("call", {}, "globex")
    recloser(node, "plants", "remove", "globex")
    assert node.request("POST", "/v1/plants/globex/routes/echo", {}).json["code"] == "unknown_plant"
    assert node.request("DELETE", "/v1/plants/globex").status == 404
    node.post("/v1/plants/globex/resume")
    until(lambda: node.case(case)["parked"])
    node.kill()
    node.start()
    assert node.request("POST", "/v1/plants/globex/routes/echo", {}).status == 404
    assert put(node, "globex", {}).status == 201
    assert node.case(case, wait=20)["outcome"] == "completed"


LATE_COMMITS = """
from recloser.ports.base import PortActor
from recloser.ports.store import committer

committer.UNAWAITED_S = 60

class Unused(PortActor):
    async def handle(self, call):
        raise NotImplementedError
"""


def test_status_names_a_held_plant_whose_alert_waits_for_a_commit(conf, service, start_node):
    ports = {"api": service.entry("/api"), "late": {"type": "late_commits:Unused"}}
    folder = conf(ports | {"spare": service.entry("/spare")}, ROUTES)
    (folder / "late_commits.py").write_text(LATE_COMMITS)
    node = start_node(folder)
    assert put(node, "globex", {"ports": {"spare": {"max_attempts": 1}}}).status == 201

    conf(ports, ROUTES)
    node.post("/v1/reload")
    assert "unknown port `spare`" in recloser(node, "status").stdout


def test_damaged_settings_hold_only_their_own_plant(tmp_path):
    conf = load(write_conf(tmp_path / "conf", {}, {"echo": ROUTES["echo"]}))
    folder, lock = DataFolder.claim(tmp_path / "data")
    os.close(lock)
    plants = AddedPlants(folder.clock())

    async def store():
        with closing(Shard(folder.file_of(0), InlineCommitter())) as shard:
            plants.write(shard, "first", b'{"mode":"shadow"}')
            plants.write(shard, "second", b'{"mode":"live"}')
            await shard.synced()

    asyncio.run(store())
    folder.file_of(0).write_bytes(folder.file_of(0).read_bytes().replace(b"shadow", b"shadoW"))
    plants.read_files(folder)
    plants.add_to(conf)
    assert "damaged" in conf.plants["first"].held and conf.plants["second"].routes


@pytest.fixture(scope="module")
def added(tmp_path_factory):
    oauth2 = {"token_url": "https://id.example/token", "client_id": "ours", "client_secret": "our-client-secret"}
    ports = {
        "api": {"type": "http", "url": "https://api.example/", "headers": {"Authorization": "Bearer our-token"}},
        "erp": {"type": "http", "url": "https://erp.example/", "oauth2": oauth2},
        "bound": {"type": "http", "url": "https://a.shops.example/", "allow_hosts": ["*.shops.example"]},
        "bound_erp": {"type": "http", "url": "https://erp.example/", "allow_hosts": ["erp.example"], "oauth2": oauth2},
        "proxied": {"type": "http", "url": "https://api.example/", "proxy": "http://proxy.example"},
        "own": {"type": "echo:Echo"},
    }
    folder = tmp_path_factory.mktemp("conf")
    conf = load(write_conf(folder, ports, ROUTES, files={"echo.py": ECHO}, application="echo:APPLICATION"))
    return lambda settings: conf.added_plant("globex", settings, ())


@pytest.mark.parametrize(
    ("port", "entry"),
    [
        ("api", {"type": "echo:Echo"}),
        ("api", {"type": "this:s"}),
        ("api", {"isolation": "process"}),
        ("api", {"ca_file": "registry.yaml"}),
        ("api", {"client_cert": "registry.yaml"}),
        ("api", {"proxy": "http://other.example"}),
        ("api", {"headers": {"HOST": "other.example"}}),
        ("bound", {"allow_hosts": ["other.example"]}),
        ("bound", {"type": "openai", "model": "m", "base_url": "https://other.example"}),
        ("proxied", {"type": "openai", "model": "m", "base_url": "https://other.example"}),
        ("own", {"script": "run.sh"}),
    ],
)
def test_its_ports_cannot_name_files_code_or_a_way_round(added, port, entry, capsys):
    with pytest.raises(ConfError, match="added at run time cannot set this"):
        added({"ports": {port: entry}})
    assert capsys.readouterr().out == ""  # importing `this` would print


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"logo": "registry.yaml"}, "logo: names a file"),
        ({"webhooks": {"in": {"route": "inner", "scheme": "github", "secret": "abc"}}}, "`internal`"),
        ({"ports": {"bound": {"url": "https://other.example/"}}}, "not in the port's `allow_hosts`"),
        ({"ports": {"erp": {"oauth2": {"token_url": "https://other.example/"}}}}, "missing key `client_secret`"),
        ({"ports": {"api": {"url": "https://other.example\\@api.example/"}}}, "fixed host"),
        ({"defaults": {"shared_rate_per_s": 1000}}, "is set in the registry"),
    ],
)
def test_other_settings_that_are_refused(added, settings, message):
    with pytest.raises(ConfError, match=message):
        added(settings)


@pytest.mark.parametrize(
    "entry",
    [
        {"url": "https://other.example/"},
        {"url": "{body.url}", "allow_hosts": ["other.example"]},
        {"url": "https://{body.host}/", "allow_hosts": ["other.example"]},
    ],
)
def test_the_registrys_credentials_do_not_follow_it_to_another_host(added, entry):
    ports = added({"ports": {"api": entry, "erp": entry}}).ports
    assert (ports["api"].settings.headers, ports["erp"].settings.oauth2) == ({}, None)


@pytest.mark.parametrize(
    ("port", "within"), [("bound", "https://a.shops.example/token"), ("bound_erp", "https://id.example/token")]
)
def test_its_token_service_must_be_within_allow_hosts_or_the_registrys_own(added, port, within):
    def with_issuer(token_url):
        return added({"ports": {port: {"oauth2": {"token_url": token_url, "client_id": "a", "client_secret": "b"}}}})

    assert with_issuer(within).ports[port].settings.oauth2.token_url == within
    for token_url in ("https://other.example/token", "https://id.example/admin", "http://a.shops.example/token"):
        with pytest.raises(ConfError, match=r"oauth2\.token_url: .*`allow_hosts`"):
            with_issuer(token_url)


@pytest.mark.parametrize(("host", "is_shown"), [("other.example", False), ("erp.example", True), ("id.example", True)])
def test_the_registrys_certificate_is_not_shown_to_another_token_service(host, is_shown):
    certificate = {"client_cert": "ours.pem", "client_key": "ours.key"}
    shared = {"url": "https://erp.example/", "oauth2": {"token_url": "https://id.example/token"}, **certificate}
    kept = inherited(shared, {"oauth2": {"token_url": f"https://{host}/token"}}, HttpSettings, Scrubber())
    assert [key in kept for key in certificate] == [is_shown] * 2


def test_they_stay_for_the_same_host(added):
    ports = added({"ports": {"api": {"url": "https://api.example/v2"}, "erp": {"oauth2": {"scope": "read"}}}}).ports
    assert ports["api"].settings.headers and ports["erp"].settings.oauth2.client_secret == "our-client-secret"
