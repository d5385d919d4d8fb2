"""Judges a campaign by what the receivers got. Of the node it asks only how each case ended."""

from collections import defaultdict
from typing import NamedTuple


class Send(NamedTuple):
    n: int
    key: str
    attempt: int
    body: object


def check(accepted, ended, sends):
    """The cases, by number, that break each promise.

    `accepted` maps a case's number to the id that was acknowledged, and `ended` an id to its case. `sends` maps a
    receiver to what it got. A receiver replies with the attempt that it saw, and the route's result holds those
    replies, so the result tells which attempt's success was recorded.
    """
    kinds = (
        "lost",
        "stuck",
        "failed",
        "never_sent",
        "second_key",
        "second_body",
        "resent_after_success",
        "attempt_reused",
    )
    broken = {kind: set() for kind in kinds}
    results = {}
    for n, case_id in accepted.items():
        if (case := ended.get(case_id)) is None:
            broken["lost"].add(n)
        elif case["state"] == "terminal":
            results[n] = case["body"]
        else:
            broken["failed" if case["finished_at"] else "stuck"].add(n)
    for receiver, received in sends.items():
        by_case = defaultdict(list)
        for send in received:
            by_case[send.n].append(send)
        broken["never_sent"].update(results.keys() - by_case.keys())
        for n, own in by_case.items():
            for kind in _broken_by(own, results[n][receiver] if n in results else None):
                broken[kind].add(n)
    return {kind: sorted(numbers) for kind, numbers in broken.items()}


def _broken_by(sends, recorded_attempt):
    attempts = [send.attempt for send in sends]
    if any(send.key != sends[0].key for send in sends):
        yield "second_key"
    if any(send.body != sends[0].body for send in sends):
        yield "second_body"
    if len(set(attempts)) < len(attempts):
        yield "attempt_reused"
    if recorded_attempt is not None and max(attempts) > recorded_attempt:
        yield "resent_after_success"
