"""The console, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.confs import write_conf
from tests.harness.node import Node

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
PORT = """
    from recloser import PortActor, retryable

    class Echo(PortActor):
        async def handle(self, call):
            return retryable("busy", call.body)
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    echo = {"type": "echo:Echo", "max_attempts": 2, "breaker": {"consecutive_failures": 2, "open_ms": 600_000}}
    routes = {"r": {"steps": [{"to": "echo"}], "intake": {"key": "body"}}}
    with Node(
        write_conf(folder / "conf", {"echo": echo}, routes, ["acme", "calm"], {"echo.py": PORT}), folder / "data"
    ) as running:
        running.failed = running.submit("r", MARKUP, wait=30)
        yield running


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())


@pytest.fixture
def page(browser, node):
    with browser.new_context() as context:
        opened, mishaps = context.new_page(), []
        opened.on("pageerror", lambda error: mishaps.append(error))
        opened.on("dialog", lambda dialog: mishaps.append(dialog))
        opened.on("request", lambda request: request.url.startswith(f"{node.url}/") or mishaps.append(request.url))
        opened.goto(f"{node.url}/console")
        yield opened
    assert not mishaps


def sign_in(page, token):
    page.fill("#token", token)
    page.click("#sign-in button")


def test_it_shows_problems_breakers_alerts_the_tree_and_a_timeline_with_markup_as_text(page, node):
    sign_in(page, node.token)
    expect(page.locator("#problems")).to_contain_text("recloser breakers reset acme echo")
    expect(page.locator("#plants tr", has_text="acme").locator(".open")).to_have_count(1)
    expect(page.locator("#plants tr", has_text="calm").locator(".closed")).to_have_count(1)
    expect(page.locator("#tree")).to_contain_text("breaker/echo running")
    page.click("#cases a")
    expect(page.locator("#case tr", has_text="echo #")).to_have_count(2)
    expect(page.locator("#case .bar.wait")).to_have_count(1)
    for part in ("#problems", "#alerts", "#cases", "#case"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert page.locator("img").count() == page.locator("b", has_text="bold").count() == 0
    assert node.failed["case_id"] in page.url and node.token not in page.url


def test_it_follows_the_node_and_a_scoped_token_sees_its_own_plant(page, node):
    sign_in(page, node.new_token("read", plants=["calm"]))
    expect(page.locator("#health")).to_have_text("All is well")
    node.post("/v1/plants/calm/pause")
    node.submit("r", "waits", "calm")
    expect(page.locator("#plants tr", has_text="calm paused").locator("td").nth(1)).to_have_text("1")
    page.fill("#find", node.failed["case_id"])
    page.press("#find", "Enter")
    expect(page.locator("#case")).to_contain_text("there is no case")
    assert "acme" not in page.content()


def test_a_wrong_token_is_refused_and_forgotten(page):
    sign_in(page, "wrong ✗")
    expect(page.locator("#health")).to_contain_text("Refused")
    expect(page.locator("main")).to_be_hidden()
    assert page.evaluate("sessionStorage.length") == 0
