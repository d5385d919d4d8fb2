"""What an alert says."""

from recloser.testing import Rehearsal

CODE = """
from recloser import route

@route
async def order(ctx, body):
    ctx.fail("declined")
"""


def test_the_alert_for_a_failure_with_no_message_ends_at_its_code(conf):
    with Rehearsal(conf({}, files={"routes/code.py": CODE})) as rehearsal:
        rehearsal.run("order", {})
        assert [alert["message"] for alert in rehearsal.ask("alerts")] == ["a case of route order failed: declined"]
