import asyncio

import pytest

from recloser.supervision.gateway.admission import ALONE_AFTER_S, SETTLE_S, WINDOW_ITEMS, Admission
from recloser.supervision.gateway.shared import Shared
from recloser.supervision.rehearsal.fake_time import FakeTimeLoop


@pytest.fixture
def loop():
    yield (loop := FakeTimeLoop(lambda: False, 1000))
    loop.close()


@pytest.fixture
def shares(loop):
    """A quiet plant has just been served."""
    shares = Admission(loop, Shared(1))
    shares.enter("quiet", 1, False)
    shares.leave("quiet", 1, False)
    return shares


def flood(shares, plant="noisy", watches=False):
    return [shares.enter(plant, 1, watches) for _ in range(100)]


def sent(turns):
    return [number for number, turn in enumerate(turns) if turn is None or turn.done()]


def test_a_flood_is_held_to_a_window_and_goes_on_in_order_while_its_neighbour_passes(loop, shares):
    turns = flood(shares)
    loop.run_until_complete(asyncio.sleep(1))
    assert sent(turns) == list(range(WINDOW_ITEMS))
    assert shares.enter("quiet", 1, False) is None
    for answered in range(1, 101):
        shares.leave("noisy", 1, False)
        assert len(sent(turns)) >= min(100, answered + 1)
        assert sent(turns) == list(range(len(sent(turns))))


def test_a_plant_with_no_company_is_not_held(loop, shares):
    loop.run_until_complete(asyncio.sleep(ALONE_AFTER_S + 1))
    assert flood(shares) == [None] * 100


def test_gateways_split_the_window_and_know_of_a_neighbour_that_only_another_has_heard(loop):
    shared = Shared(3)
    one, other = Admission(loop, shared), Admission(loop, shared)
    assert flood(one) == [None] * 100
    for _ in range(100):
        one.leave("noisy", 1, False)
    other.enter("quiet", 1, False)
    assert sent(flood(one)) == list(range(WINDOW_ITEMS // 3))


def test_plants_that_are_equally_busy_are_not_held(shares):
    assert [shares.enter(plant, 1, False) for _ in range(100) for plant in "ab"] == [None] * 200


def test_submissions_that_wait_for_slow_cases_do_not_block_the_plants_intake(loop, shares):
    turns = flood(shares, watches=True)
    loop.run_until_complete(asyncio.sleep(SETTLE_S * 5))
    assert len(sent(turns)) == 100
