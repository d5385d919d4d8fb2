"""The keys that fit the port to one service's habits."""

from urllib.parse import parse_qsl

import pytest
from aiohttp import web
from pyreqwest.http import Url

from recloser.actors.model.outcomes import StepError
from recloser.actors.settings.conf_errors import ConfError
from recloser.ports.http.allowed_hosts import AllowedHosts
from recloser.ports.http.links import links_in
from recloser.supervision.conf.loader import load
from recloser.testing import Rehearsal, run_route
from tests.harness.routes import redrive
from tests.harness.service import Service

CALL = {"call": {"steps": [{"to": "api"}], "on_outage": "fail"}}


@pytest.fixture
def write(conf, service):
    return lambda routes=CALL, **options: conf({"api": service.entry("/api", **options)}, routes)


@pytest.fixture
def call(write):
    return lambda body=None, **options: run_route(write(**options), "call", body or {"n": 1}).case


@pytest.mark.parametrize(
    ("status", "meaning", "side_effect", "ending", "requests"),
    [
        (404, "fail", True, "http_404", 1),
        (503, "fail", False, "http_503", 1),
        (200, "fail", True, "http_200", 1),
        (403, "retry", False, "http_403", 3),
        (302, "ok", False, "completed", 1),
        (409, "ok", True, "completed", 1),
        (422, "park", True, "parked", 1),
        (422, "park", False, "parked", 1),
    ],
)
def test_statuses_override_the_usual_rules(service, call, status, meaning, side_effect, ending, requests):
    service.on("/api", lambda _: web.Response(status=status, text="<p>Why</p>", headers={"location": "/moved"}))
    case = call(statuses={status: meaning}, side_effect=side_effect)
    assert ("parked" if case.parked else case.reason or case.outcome) == ending
    assert [got.path for got in service.received] == ["/api"] * requests


def test_an_error_page_that_counts_as_ok_may_hold_a_script(service, call):
    page = '<html><script>settings = {"a": 1}</script></html>'
    service.on("/api", lambda _: web.Response(status=404, text=page, content_type="text/html"))
    assert call(statuses={404: "ok"}).body == page


def test_fail_still_parks_a_side_effect_that_may_have_been_received(service, call):
    service.on("/api", lambda _: 500 if len(service.received) == 1 else 404)
    assert call(statuses={404: "fail"}, side_effect=True).parked


def test_a_side_effect_is_retried_under_one_key_until_retry_for_ms_has_passed(service, call):
    service.on("/api", 403)
    assert call(statuses={403: "retry"}, side_effect=True, retry_for_ms=600).parked
    assert len(service.received) > 2 and len({got.headers["idempotency-key"] for got in service.received}) == 1


def test_a_parked_call_waits_through_a_crash_for_a_redrive_or_new_settings(service, write):
    service.on("/api", 402)
    with Rehearsal(write(statuses={402: "park"})) as node:
        first, second = (node.run("call", {}).case for _ in range(2))
        node.advance(10)
        node.crash()
        node.advance(3_600_000)
        assert len(service.received) == 2
        service.on("/api", "paid")
        assert redrive(node, first).body == "paid"
        node.reload(write(statuses={402: "park"}, headers={"X-Plan": "gold"}))
        node.advance(10)
        assert node.wait(second).body == "paid"
        assert not [alert for alert in node.ask("alerts") if alert["active"]]


def test_a_reply_that_is_not_ok_fails_and_its_key_does_not_count_as_sent(service, write):
    routes = {"call": [{"to": {"port": "api", "key": "body.id"}}]}
    service.on("/api", lambda _: {"ok": len(service.received) > 1, "error": "no_channel"})
    with Rehearsal(write(routes, ok_when="body.ok", side_effect=True)) as node:
        error = node.run("call", {"id": 1}).case.error
        assert (error["code"], error["kind"], error["body"]["error"]) == ("not_ok", "non_retryable", "no_channel")
        assert [node.run("call", {"id": 1}).case.outcome for _ in range(2)] == ["completed"] * 2
    assert len(service.received) == 2


@pytest.mark.parametrize("text", ['{"ok": tr', "<html>Please sign in</html>"])
def test_a_side_effect_whose_reply_ok_when_cannot_judge_parks(service, call, text):
    service.on("/api", lambda _: web.Response(text=text))
    assert call(ok_when="body.ok", side_effect=True).parked
    assert len(service.received) == 1


@pytest.mark.parametrize(
    ("ok_when", "value", "ending"),
    [
        ("body.ok", 0, "bad_expression"),
        ("body.ok", "0", "bad_expression"),
        ("body.ok && body.ids[:1]", 0.0, "bad_expression"),
        ("!(body.ok)", 0, "bad_expression"),
        ("body.ok", 1, "completed"),
        ("body.ok", False, "not_ok"),
        ("body.ok == `1`", 0, "not_ok"),
        ("body.ok == `0`", 0, "completed"),
    ],
)
def test_ok_when_does_not_guess_what_zero_means(service, call, ok_when, value, ending):
    service.on("/api", {"ok": value, "ids": [7]})
    case = call(ok_when=ok_when)
    assert (case.reason or case.outcome) == ending
    assert bool(call(ok_when=ok_when, side_effect=True).parked) == (ending == "bad_expression")


def test_encode_and_decode(service, call):
    service.on(
        "/api", lambda _: web.Response(body="007 é".encode("latin-1"), headers={"content-type": "a/b; charset=l1"})
    )
    assert call({"a": "x&y=é", "items": [{"id": 7}]}, encode="form", decode="text").body == "007 é"
    call("plain é", encode="text")
    form, text = service.received
    assert form.headers["content-type"] == "application/x-www-form-urlencoded"
    assert parse_qsl(form.data.decode()) == [("a", "x&y=é"), ("items[0][id]", "7")]
    assert (text.headers["content-type"], text.data) == ("text/plain; charset=utf-8", "plain é".encode())


def test_a_full_reply_has_headers_and_links_and_no_cookie(service, call):
    headers = [("Link", "</api?page=2>; rel=next"), ("Link", "<?page=9>; rel=last"), ("Set-Cookie", "id=1")]
    service.on("/api", lambda _: web.json_response([1], status=201, headers=[*headers, ("X-Left", "41")]))
    full = call(reply="full").body
    assert (full["status"], full["body"], full["headers"]["x-left"]) == (201, [1], "41")
    assert full["links"] == {"next": service.url("/api?page=2"), "last": service.url("/api?page=9")}
    assert "set-cookie" not in full["headers"]


def test_a_paging_loop_stores_each_page_once_through_an_outage_and_a_crash(service, conf, monkeypatch):
    def orders(_, request):
        page = int(request.query.get("page", 1))
        if page == 2 and len(service.at("/orders")) < 7:
            return 503
        link = {"Link": f'</orders?region=eu&page={page + 1}>; rel="next"'} if page < 3 else {}
        return web.json_response([page], headers=link)

    service.on("/orders", orders)
    monkeypatch.setenv("SHOP_TOKEN", "the-shops-token")
    orders_port = {
        "type": "http",
        "method": "GET",
        "url": f"{{params.page || '{service.url('/orders')}'}}",
        "allow_hosts": ["127.0.0.1"],
        "query": {"region": "eu"},
        "headers": {"Authorization": "Bearer ${SHOP_TOKEN}"},
        "reply": "full",
    }
    ports = {"orders": orders_port, "store": service.entry("/store", side_effect=True)}
    one_page = [
        {"to": {"port": "orders", "with": {"page": "vars.next"}}},
        {"set_var": {"next": "body.links.next"}},
        {"to": {"port": "store", "body": "body.body"}},
    ]
    route = [{"set_var": {"next": "`null`"}}, {"loop": {"steps": one_page, "until": "vars.next == `null`"}}]
    with Rehearsal(conf(ports, {"pages": route})) as node:
        case = node.submit("pages", {})
        assert node.wait(case, within_s=1).state == "retry_wait"
        node.crash()
        assert node.wait(case).outcome == "completed"
    assert [got.json for got in service.at("/store")] == [[1], [2], [3]]
    asked = {got.raw_path for got in service.at("/orders")}
    assert asked == {"/orders?region=eu", "/orders?region=eu&page=2", "/orders?region=eu&page=3"}
    assert {got.headers["authorization"] for got in service.at("/orders")} == {"Bearer the-shops-token"}


@pytest.mark.parametrize(
    ("link", "code"),
    [('</api?page=2>; rel=next; title="Nächste"', "bad_reply"), ("<http://[/api>; rel=next", "bad_url_value")],
)
def test_a_link_that_cannot_be_read_does_not_pass_for_the_last_page(service, write, link, code):
    service.on("/api", lambda _: web.json_response([1], headers={"Link": link}))
    page = {"to": {"port": "api", "with": {"page": "body.links.next"}}}
    routes = {"call": [{"loop": {"steps": [page], "until": "body.links.next == `null`"}}]}
    url = f"{{params.page || '{service.url('/api')}'}}"
    case = run_route(write(routes, url=url, allow_hosts=["127.0.0.1"], reply="full"), "call", {}).case
    assert (case.outcome, case.reason, len(service.received)) == ("failed", code, 1)


def test_a_header_that_is_not_ascii_does_not_count_as_absent(service, call):
    service.on("/api", lambda _: web.json_response({}, headers={"X-Error": "refusé"}))
    assert call(ok_when='!(headers."x-error")').reason == "not_ok"
    assert call(reply="full").body["headers"]["x-error"] == "\ufffd"


def test_links_are_read_past_commas_and_quotes():
    header = '<https://a.test/x,y>; title="a, <b>; rel=no"; REL="next Last", </p>;rel=prev, <http://[>; rel=bad, junk'
    links = links_in(header, Url("https://b.test/q"))
    assert links.pop("bad") == "http://["
    assert links == {"next": "https://a.test/x,y", "last": "https://a.test/x,y", "prev": "https://b.test/p"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statuses": {"4xx": "fail"}}, "statuses.4xx: expected a status"),
        ({"statuses": {404: "skip"}}, "statuses.404: unknown value"),
        ({"ok_when": "reply.ok"}, "ok_when: "),
        ({"method": "GET", "encode": "form"}, "encode: a GET has no body"),
        ({"stream": True, "reply": "full"}, "stream: "),
        ({"url": "{body.url}"}, "needs `allow_hosts`"),
        ({"url": "https://{body.shop}.example.com/"}, "needs `allow_hosts`"),
        ({"url": "http://127.0.0.2\\@127.0.0.1/"}, "url: expected http"),
        ({"allow_hosts": ["api.example.com"]}, "is not in the port's `allow_hosts`"),
        ({"url": "http://a%zz/"}, "url: expected http"),
        ({"url": "http://127.0.0.256/"}, "url: expected http"),
        ({"allow_hosts": ["*"]}, "allow_hosts: expected a host"),
        ({"allow_hosts": ["*.com"]}, "too wide"),
        ({"allow_hosts": ["127.0.0.1"], "headers": {"Host": "{body.host}"}}, "`Host`"),
        ({"oauth2": {"token_url": "{body.url}", "client_id": "a", "client_secret": "b"}}, "oauth2.token_url: "),
    ],
)
def test_a_mistake_is_refused_at_load(write, options, message):
    with pytest.raises(ConfError) as refused:
        load(write(**options))
    assert message in str(refused.value)


def test_no_spelling_of_a_url_and_no_redirect_reaches_another_host(service, write):
    with Service() as other:
        ours, theirs = f"127.0.0.1:{service.port}", f"127.0.0.1:{other.port}"
        service.on("/moved", lambda _: web.Response(status=307, headers={"location": other.url("/")}))
        spellings = [
            f"http://{theirs}/",
            f"http://{ours}@{theirs}/",
            f"http://{theirs}\\@{ours}/",
            f"http://{theirs}#@{ours}/",
            f"http://{theirs}?@{ours}/",
            f"http://{ours}%2f@{theirs}/",
            f"http://user:word@{ours}/",
            f"http:\\\\{theirs}/",
            f"http:{theirs}",
            f" ht\ttp://{theirs}\n/",
            f"//{theirs}/",
            f"http://localhost:{other.port}/",
            f"http://2130706433:{other.port}/",
            f"http://0x7f.1:{other.port}/",
            f"http://[::ffff:127.0.0.1]:{other.port}/",
            f"ftp://{ours}/",
            "",
            7,
        ]
        options = {"url": "{body.url}", "allow_hosts": [ours], "headers": {"Authorization": "Bearer top-secret"}}
        with Rehearsal(write(**options)) as node:
            reasons = {node.run("call", {"url": url}).case.reason for url in spellings}
            assert (reasons, service.received) == ({"host_not_allowed", "bad_url_value"}, [])
            assert node.run("call", {"url": service.url("/moved")}).case.reason == "http_307"
            assert node.run("call", {"url": service.url("/api")}).case.outcome == "completed"
        assert other.received == []


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://API.example.com:8443/x", True),
        ("https://a.b.shops.example/", True),
        ("https://bücher.example/", True),
        ("http://plain.example/", True),
        ("http://api.example.com/", False),
        ("https://api.example.com.other.example/", False),
        ("https://xapi.example.com/", False),
        ("https://shops.example/", False),
        ("https://myshops.example/", False),
        ("https://other.example/.shops.example", False),
        ("https://other.example%2f.shops.example/", False),
    ],
)
def test_what_an_entry_covers(url, is_allowed):
    allowed = AllowedHosts(["api.example.com", "*.shops.example", "xn--bcher-kva.example", "http://plain.example"])
    if is_allowed:
        assert allowed.checked(url) == Url(url)
    else:
        with pytest.raises(StepError):
            allowed.checked(url)
