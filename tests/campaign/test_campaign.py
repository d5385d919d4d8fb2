import pytest

from tests.campaign.checker import Send, check
from tests.campaign.driver import Campaign
from tests.campaign.harms import HARMS

DONE = {"state": "terminal", "finished_at": "then", "body": {"sink": 2}}
SENT = [Send(7, "key", 1, "body"), Send(7, "key", 2, "body")]


@pytest.mark.timeout(400)
def test_no_promise_breaks_under_every_kind_of_fault(tmp_path):
    report = Campaign(tmp_path, seed=1).run(cases=1500, kills=20)
    assert report["examples"] == {}
    assert report["cases"] == 1500
    assert report["kills"] >= 20
    assert report["resends"] > 0
    assert len(report["faults"]) >= len(HARMS) - 2  # a fault that finds no process at that instant is passed over


def test_the_check_fails_without_the_commit_before_a_side_effect(tmp_path):
    """A kill shows it only if no other commit came in between, which is about one time in four."""
    report = Campaign(tmp_path, seed=1, skip_commit=True).run(cases=1800, kills=36, harms={"kill_worker_after_send": 1})
    assert report["broken"]["second_body"] > 0


@pytest.mark.parametrize(
    ("kind", "case", "sends"),
    [
        (None, DONE, SENT),
        ("lost", None, SENT),
        ("stuck", {"state": "queued", "finished_at": None}, []),
        ("failed", {"state": "failed_infra", "finished_at": "then"}, []),
        ("never_sent", DONE, []),
        ("second_key", DONE, [SENT[0]._replace(key="other"), SENT[1]]),
        ("second_body", DONE, [SENT[0]._replace(body="other"), SENT[1]]),
        ("resent_after_success", DONE, [*SENT, SENT[1]._replace(attempt=3)]),
        ("attempt_reused", DONE, [*SENT, SENT[1]]),
    ],
)
def test_the_checker_names_each_broken_promise(kind, case, sends):
    broken = check({7: "id"}, {"id": case}, {"sink": sends})
    assert {name: found for name, found in broken.items() if found} == ({kind: [7]} if kind else {})
