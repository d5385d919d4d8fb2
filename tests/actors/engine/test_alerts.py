"""What an alert says."""

from recloser.testing import Rehearsal


def test_the_alert_for_a_failure_with_no_message_ends_at_its_code(conf):
    with Rehearsal(conf({}, {"pass": [{"fail": "declined"}]})) as rehearsal:
        rehearsal.run("pass", {})
        assert [alert["message"] for alert in rehearsal.ask("alerts")] == ["a case of route pass failed: declined"]
