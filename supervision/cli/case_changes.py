"""Cancels or redrives many cases: each plant's in turn, and several plants at once."""

import sys
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

from .case_filters import PAGE, matching
from .options import BadInput, Common, Failure

PLANTS_AT_ONCE = 8
_FORCEABLE = "terminalizing", "compensated", "awaited", "undoing"


def change_cases(
    options: Common, action: str, case_ids: tuple[str, ...], filters: Any, applies: Callable[[Any], bool], **order: bool
) -> None:
    from concurrent.futures import ThreadPoolExecutor

    narrowed = any(value for name, value in filters.items() if name != "plants")
    is_clear = not narrowed if case_ids else narrowed or filters["plants"]
    if not is_clear:
        raise BadInput("name cases by their ids, or else choose them with --plant, --state, --reason or --route")
    node = options.client()
    if case_ids:
        chosen = [node.case(case_id, filters["plants"]) for case_id in dict.fromkeys(case_ids)]
    else:
        chosen = list(filter(applies, matching(node, PAGE, **filters)))
    # Cases that share a serial key are redriven in their order, and cancelled against it, so that none gets a turn.
    by_plant: dict[str, list[str]] = {}
    for case in sorted(chosen, key=itemgetter("case_id"), reverse=action == "cancel"):
        by_plant.setdefault(case["plant_id"], []).append(case["case_id"])
    with ThreadPoolExecutor(PLANTS_AT_ONCE) as pool:
        try:
            lists = pool.map(lambda plant: list(_in_turn(options, action, plant, by_plant[plant], order)), by_plant)
            results = [result for own in lists for result in own]
        finally:
            for left in by_plant.values():  # after Ctrl-C or an error, the other threads stop too
                left.clear()
    done = [case for case in results if case]
    options.say(done, f"{'Cancelled' if action == 'cancel' else 'Redrove'} {len(done):,} case(s).")
    if len(done) < len(results):
        sys.exit(1)


def _in_turn(options: Common, action: str, plant_id: str, case_ids: list[str], order: dict[str, bool]) -> Iterator[Any]:
    """Each case as it is afterwards, or None for one that is refused."""
    from .client import Problem

    node = options.client()
    for case_id in case_ids:
        try:
            yield node.post("plants", plant_id, "cases", case_id, action, order=options.order(**order))
        except Problem as problem:
            if problem.problem["status"] != 409:
                raise
            hint = " (--force)" if problem.problem["code"] in _FORCEABLE else ""
            Failure(f"{case_id}: {problem.message}{hint}").show()
            yield None
