"""The `process` steps of the random routes. They report to the world what the route has been told."""

from datetime import datetime, timedelta

from recloser import completed, failed
from tests.simulation.routes import EFFECTS
from tests.simulation.world import Stamp, as_received

world = None


def looked_up(exchange):
    reply = exchange.body
    world.expect(reply["asked"] == exchange.vars["asked"], f"a look-up got another's reply: {reply}")
    return completed(exchange.with_vars(data=reply["data"], items=reply["items"], bad=reply["bad"]))


def fail_if_bad(exchange):
    return failed("bad_data") if exchange.vars["bad"] else completed(exchange)


def arrange(exchange):
    """Each deploy orders the items otherwise."""
    items, turn = exchange.vars["items"], world.deploys
    return completed(exchange.with_vars(items=sorted(items, key=lambda item: (ord(item) + turn) % 4)))


def sent(exchange):
    world.told_sent(exchange.origin.case_id, exchange.vars["asked"], exchange.body)
    return completed(exchange)


def address(exchange):
    """Names recipients. As a split's items do, they follow from a look-up and from the deploy."""
    ports = [*EFFECTS, "a"]
    turn = exchange.vars["data"] + world.deploys
    names = [ports[(turn + n) % len(ports)] for n in range(max(1, len(exchange.vars["items"])))]
    return completed(exchange.with_vars(recipients=names))


def sent_to_recipients(exchange):
    """The body has a reply for each recipient that succeeded, in their order."""
    asked, names, replies = exchange.vars["asked"], exchange.vars["recipients"], exchange.body
    world.expect(len(replies) >= (len(names) if exchange.vars["needs_all"] else 1), f"{names} gave only {replies}")
    if len(replies) == len(names):
        answered = dict(zip(names, replies, strict=True))
    else:
        answered = {reply["receipt"]["recipient"][0]: reply for reply in replies if reply and "receipt" in reply}
    for port, reply in answered.items():
        if port in EFFECTS:
            world.told_sent(exchange.origin.case_id, as_received(asked, port), reply)
            world.seen["recipients"] += 1
    return completed(exchange)


def stamp(exchange):
    return completed(exchange.with_vars(stamp=list(world.stamp())))


def from_cache(exchange):
    key, max_age_ms, kind = exchange.vars["wanted"]
    world.told_cached(key, exchange.body, Stamp(*exchange.vars["stamp"]), max_age_ms / 1000)
    world.seen[kind] += 1
    return completed(exchange)


def ticked(exchange):
    due, now = (datetime.fromisoformat(time) for time in (exchange.body["scheduled_at"], exchange.case["now"]))
    world.expect(due <= now, f"the tick of {due} ran at {now}")
    return completed(exchange)


def caught(exchange):
    world.told_refused(exchange.vars["at"][0], exchange.error)
    return completed(exchange)


def finally_began(exchange):
    world.finallies.add((exchange.vars["finally"], tuple(exchange.vars["at"])))
    return completed(exchange)


def woke(exchange):
    slept = datetime.fromisoformat(exchange.case["now"]) - datetime.fromisoformat(exchange.vars["fell_asleep"])
    world.expect(slept >= timedelta(milliseconds=exchange.vars["sleep_ms"]), f"a timer was early: {slept}")
    return completed(exchange)


def saga_ends(exchange):
    world.sagas_ended.add((exchange.vars["saga"], tuple(exchange.vars["at"])))
    return completed(exchange)
