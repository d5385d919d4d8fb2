"""Fake ports, and results for them, that many tests use."""

import asyncio

from recloser import non_retryable, ok, retryable

FINE = ok("fine")


def status(code):
    """What `type: http` makes of a status that is not 2xx."""
    if code >= 500:
        return retryable(f"http_{code}", status=code, maybe_done=code != 503)
    return non_retryable(f"http_{code}", status=code)


def after(ms, result=FINE):
    async def reply(_):
        await asyncio.sleep(ms / 1000)
        return result

    return reply


def active_alerts(rehearsal):
    return {(alert["kind"], alert["subject"]): alert["count"] for alert in rehearsal.ask("alerts") if alert["active"]}
