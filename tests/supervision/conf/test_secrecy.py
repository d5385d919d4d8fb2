"""Which values of a conf are secrets."""

import pytest

from recloser.supervision.conf.loader import load
from recloser.supervision.conf.sources import read_sources
from tests.harness.confs import faked

RANDOM = "Zx81kQ0pLm44Rt7w"


@pytest.fixture
def secrets(conf, monkeypatch):
    """The secrets of a plant's file. `$NAME` and any file in it hold `value`."""

    def secrets(document, value):
        for name in ("NAME", "ERP_TOKEN", "SORT_KEY", "MAPS_KEY"):
            monkeypatch.setenv(name, value)
        files = dict.fromkeys(("a.txt", "secrets/erp", "erp_password.txt"), value)
        folder = conf(plants={"acme": document.replace("VALUE", value)}, files=files)
        return read_sources(folder, {}).secrets.get("plants/acme.yaml", [])

    return secrets


def port(settings):
    return f"ports:\n  p:\n    {settings}"


@pytest.mark.parametrize(
    ("document", "value"),
    [
        (port("api_key: VALUE"), "plainwords"),
        (port("apiKey: VALUE"), "plainwords"),
        (port("password: VALUE"), "12345678"),
        (port("password: VALUE"), "with{brace"),
        (port("sign: whsec_VALUE"), "c2VjcmV0"),
        (port("key: VALUE"), RANDOM),
        (port("key: ${NAME}"), "my-own-key-1"),
        (port("region: ${MAPS_KEY}"), "my-own-key-1"),
        (port("login: ${file:a.txt}"), "plainwords"),
        (port("headers: {Authorization: Bearer VALUE}"), "plainwords"),
        (port("headers: {X-Api-Key: VALUE}"), "plainwords"),
        (port("headers: {Cookie: a=1; sid=VALUE}"), "plainwords"),
        (port("headers: {X-Anything: 'v ${NAME}'}"), "plainwords"),
        (port("query: {code: '${NAME}'}"), "plainwords"),
        (port("url: http://h/p?a=1&code=${NAME}"), "plainwords"),
        (port("url: http://h/p?access_token=VALUE&b=1"), "plainwords"),
        (port("dsn: postgres://app:VALUE@h/db"), "p@ssword"),
        ("erp: {password: VALUE}", "plainwords"),
        ("erp: ${ERP_TOKEN}", "plainwords"),
        ("erp: ${file:secrets/erp}", "plainwords"),
        ("erp: ${file:erp_password.txt}", "plainwords"),
    ],
)
def test_a_credential_is_a_secret(secrets, document, value):
    assert value in secrets(document, value)


def test_the_random_part_of_a_url_from_a_variable_is_a_secret(secrets):
    assert secrets(port("url: ${NAME}"), f"https://h/run?api-version=2024-06-01&code={RANDOM}") == [RANDOM]


@pytest.mark.parametrize(
    ("document", "value"),
    [
        (port("key: VALUE"), "finding_id"),
        (port("key: VALUE"), "press_line_4"),
        (port("partition_key: VALUE"), "plant-north-2027"),
        (port("sort_key: ${SORT_KEY}"), "created_at"),
        (port("sign: VALUE"), "positive"),
        (port("page_token: VALUE"), "nextCursor"),
        (port("max_tokens: VALUE"), "1000000"),
        (port("model: ${NAME}"), "large-model-4"),
        (port("client_key: ${NAME}"), "certs/client-1.pem"),
        (port("prompt: ${file:a.txt}"), "Label this text"),
        (port("prompt: Is it spam? ${NAME}"), "Answer briefly"),
        (port("url: ${file:a.txt}"), "http://127.0.0.1:9/lookup"),
        (port("url: http://${NAME}/p?key={body.key}&sort=created"), "lookup.internal"),
        (port("query: {token: '{body.token}'}"), ""),
        (port("headers: {Accept: VALUE}"), "application/json"),
        ("key: VALUE", RANDOM),
        ("roles: {store_key: VALUE}", "storekeeper"),
        ("tariff: {name: '${file:a.txt}'}", "industrial-2027"),
        ("report: {headers: {title: '${NAME}'}}", "Night shift"),
    ],
)
def test_an_honest_value_is_not(secrets, document, value):
    assert secrets(document, value) == []


def test_a_plant_is_cleared_of_the_registrys_secrets_and_its_own_and_the_log_of_all(conf):
    def with_key(value):
        return {"headers": {"X-Api-Key": value}}

    plants = {name: {"ports": {"p": with_key(f"of-plant-{name}")}} for name in "ab"}
    loaded = load(conf(faked("p", **with_key("of-registry")), plants=plants))
    text = "of-registry of-plant-a of-plant-b"
    assert loaded.plants["a"].scrubber.value(text) == "[secret] [secret] of-plant-b"
    assert loaded.scrubber.value(text) == "[secret] [secret] [secret]"
