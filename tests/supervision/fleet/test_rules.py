"""The fleet's pure parts: sealed frames, and who owns a plant."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recloser.supervision.fleet.ownership import Claim, Custody, claim_of, next_custody
from recloser.supervision.fleet.sealing import FRESH_S, SealedPickle

HERE, THERE = ("127.0.0.1", 1), ("127.0.0.1", 2)


@pytest.fixture
def sealer():
    sealer = SealedPickle("one key")
    sealer.listen_at(HERE)
    return sealer


def test_a_frame_opens_once_and_hides_its_payload(sealer):
    frame = sealer.seal("a private recipe", HERE)
    assert b"recipe" not in frame
    assert sealer.open(frame) == "a private recipe"
    with pytest.raises(ValueError, match="replayed"):
        sealer.open(frame)


def test_a_frame_for_another_process_with_another_key_or_changed_is_refused(sealer):
    sound = sealer.seal(1, HERE)
    for frame in (sealer.seal(1, THERE), SealedPickle("another").seal(1, HERE), sound[:-1] + bytes([sound[-1] ^ 1])):
        with pytest.raises(ValueError, match="another cluster key"):
            sealer.open(frame)


@pytest.mark.parametrize(("restarted", "later_s"), [(True, 1), (False, 3 * FRESH_S)])
def test_a_frame_is_not_good_again_after_a_restart_or_once_it_is_forgotten(sealer, monkeypatch, restarted, later_s):
    frame = sealer.seal(1, HERE)
    sealer.open(frame)
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda real=getattr(time, clock): real() + later_s)  # noqa: B008
    if restarted:
        sealer.listen_at(HERE)
    with pytest.raises(ValueError, match="too old"):
        sealer.open(frame)


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_a_step_of_the_wall_clock_refuses_other_nodes_frames_and_none_of_a_nodes_own(sealer, monkeypatch, step_s):
    theirs, own = SealedPickle("one key").seal(1, HERE), sealer.seal(2, HERE)
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + step_s)
    assert sealer.open(own) == 2
    with pytest.raises(ValueError, match="clocks disagree"):
        sealer.open(theirs)


def test_a_backup_from_the_midst_of_a_move_does_not_take_the_plant_back():
    leaving = Custody("owned", 1).leaving_for("a")
    restored = next_custody(leaving, Claim(1, "b"), "b", may_start=True)
    assert claim_of(restored, "b") < (taken := claim_of(leaving.left(), "b"))
    assert next_custody(restored, taken, "b", may_start=True).state == "ousted"


NODES = st.sampled_from("abc")


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.sampled_from(["move", "step", "step", "step", "crash", "look", "tell"]), NODES, NODES),
        min_size=40,
        max_size=120,
    )
)
def test_in_any_order_of_moves_crashes_and_gossip_there_is_never_a_second_owner_and_one_in_the_end(events):
    custody = {"a": Custody("owned", 1), "b": Custody(), "c": Custody()}
    claims, moves = dict.fromkeys("abc", claim_of(custody["a"], "a")), {}

    def move(giver, taker):
        leaving = custody[giver] = custody[giver].leaving_for(taker)
        epoch = leaving.offered
        yield
        if custody[taker].state in ("owned", "leaving") or custody[taker].epoch >= epoch:
            return
        custody[taker] = Custody("arriving", epoch)
        yield
        custody[taker] = Custody("arrived", epoch)
        yield
        custody[giver] = leaving.left()

    def look(node):
        custody[node] = next_custody(custody[node], claims[node], node, may_start=True)
        claims[node] = max(claims[node], claim_of(custody[node], node) or claims[node])

    for event, node, other in events:
        if event == "move" and custody[node].state == "owned" and node not in moves and other != node:
            moves[node] = move(node, other)
            next(moves[node])
        elif event == "crash" or (event == "step" and node in moves and next(moves[node], "ended")):
            moves.pop(node, None)
        elif event == "look" and node not in moves:
            look(node)
        elif event == "tell":
            claims[other] = max(claims[other], claims[node])
        assert sum(held.state in ("owned", "leaving") for held in custody.values()) <= 1

    for node in "abc" * 2:
        look(node)
        claims = dict.fromkeys("abc", max(claims.values()))
    assert [node for node, held in custody.items() if held.state == "owned"] == [claims["a"].node]
