"""The tutorial and the how-to guides work when they are followed to the letter, in an empty folder."""

import shutil

import pytest

from tests.harness.manual import Reader, blocks, page

needs_tools = pytest.mark.skipif(
    not (shutil.which("curl") and shutil.which("openssl")), reason="the guide uses curl or openssl"
)


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as reading:
        yield reading


def test_the_tutorial_charges_each_order_once_through_an_outage_and_a_kill(reader):
    reader.follow(page("tutorial"))
    assert reader.logged("payments.log", r"^charged (\S+)") == ["A-3", "A-4"]
    assert blocks(page("tutorial"), "python")[0] in (reader.folder / "routes/orders.py").read_text()


@needs_tools
def test_the_saga_ships_an_approved_order_and_undoes_a_refused_one_last_step_first(reader):
    reader.follow(page("how-to/order-saga"))
    assert reader.logged("services.log", r"^A-1 /(\w+)") == ["reserve", "charge", "ship"]
    assert reader.logged("services.log", r"^A-2 /(\w+)") == ["reserve", "charge", "refund", "release"]


def test_the_nightly_job_assigns_the_tickets_of_every_page_with_one_token(reader):
    reader.follow(page("how-to/nightly-job"))
    assert sorted(reader.logged("services.log", r'"ticket":"(\S+?)"')) == ["T-1", "T-2"]
    assert len(reader.logged("services.log", "POST /token")) == 1


@needs_tools
def test_the_relay_delivers_a_repeated_push_once_to_each_customer(reader):
    reader.follow(page("how-to/webhook-relay"))
    assert sorted(reader.logged("customers.log", r"/(\w+) verified")) == ["acme", "globex"]


@needs_tools
def test_a_case_in_flight_keeps_its_route_through_a_deploy(reader):
    reader.follow(page("how-to/deploy"))
    assert reader.logged("routes/quote.py", r'"fee": (\d)') == ["7"]


@needs_tools
def test_a_fleet_finishes_the_case_of_a_node_that_was_lost_with_its_disk(reader, postgres):
    url = postgres.url(postgres.new_database())
    reader.follow(page("how-to/fleet").replace("postgresql://recloser@db/recloser", f"'{url}'"))
    assert (reader.folder / "east/fleet.json").exists()


@pytest.mark.parametrize("guide", ["extend", "test"])
def test_a_guide_that_needs_no_service_prints_what_it_shows(reader, guide):
    assert blocks(page(f"how-to/{guide}"), "text")
    reader.follow(page(f"how-to/{guide}"))
