"""Intake: an item is checked, looked up in the ledger, and made a queued case, all in one commit."""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from ..expressions.expression import Expression
from ..expressions.keys import by_value, key_of, shareable_key
from ..host.watchdog import interruptible
from ..model.cases import Case, Ending, unreadable
from ..model.errors import Invalid, Refusal
from ..model.headers import trace_id
from ..model.outcomes import Exchange, Origin, StepError, at_time
from ..model.refusals import bad_input
from ..model.store import Damaged
from ..model.values import BadValue, Encoded, Json, digest, encode, over_limit, parse, settle
from ..plant import Plant
from ..route import Route
from ..settings.conf_errors import unknown
from . import lifecycle

log = logging.getLogger("recloser")

_CORRELATION_ID = re.compile(r"[!-~]{1,128}")
_LABEL_LENGTH = 1024
_BAD_INPUT = BadValue, Invalid, StepError


class Item(NamedTuple):
    case_id: str
    """Chosen by the sender, so that sending the item again after a crash cannot make a second case."""
    data: bytes
    key: str | None = None
    content: bytes | None = None
    """For a stream, the digest of its bytes."""
    stream_bytes: int = 0


class Receipt(NamedTuple):
    case: Case
    duplicate: bool = False
    conflict: bool = False
    start: Exchange | None = None
    """What a new case begins with. None too for an item that the gateway sent again, which is not a duplicate."""


class LedgerRow(NamedTuple):
    """What an intake key led to. It is stored by position, and outlives its case."""

    case_id: str
    content: bytes
    ending: Sequence[Json] = ()
    """Once the case has been pruned: its state, outcome and reason, and whether it was shadowed."""


def accept(plant: Plant, route_name: str, item: Item, headers: dict[str, str], parent: Case | None = None) -> Receipt:
    """Raises a `Refusal`, having changed nothing. The case is accepted only once the store has synced."""
    if plant.conf.held:
        raise Refusal(
            "unavailable", "plant_held", f"plant {plant.id} is held until its file is corrected; `status` says why"
        )
    route = plant.conf.routes.get(route_name)
    if route is None:
        raise Refusal("not_found", "unknown_route", unknown("route", route_name, plant.conf.routes))
    if plant.store.cases.load(item.case_id) and (sent_before := plant.live_case(item.case_id)):
        return Receipt(sent_before)
    try:
        body, text = _body(plant, route, item.data, headers)
        origin = Origin(item.case_id, route.name, headers, plant.conf.settings, input=Encoded(body, text))
        exchange = Exchange(body, {}, (), origin)
        if route.reads_time:
            exchange = at_time(exchange, plant.host.clock.wall_ms())
        as_written = key_of(route.key, exchange) if route.key else item.key
        key = by_value(as_written, route.key) if route.key else as_written
        ledger_key = content = b""
        if key is not None:
            ledger_key = digest([route.name, key])
            content = item.content or digest(body)
            known = plant.store.table("intake").get(ledger_key)
            if not known and key is not as_written and repr(key) != repr(as_written):
                # Release 0.1.0 stored a key such as 1.0 as it was written.
                known = plant.store.table("intake").get(digest([route.name, as_written]))
            receipt = known and _repeated(plant, route, LedgerRow(*known), content, parent)
            if receipt:
                return receipt
        case = _new_case(plant, route, item, exchange, key)
    except _BAD_INPUT as error:
        raise _refusal(error) from None
    _check_room(plant, case)
    pin(plant, route.version, route.source)
    pin(plant, plant.conf.settings_version, plant.conf.settings)
    if parent:
        case.parent = parent.id
        case.shadow_parent = parent.shadowed
        case.shadowed |= parent.shadowed
    if ledger_key:
        case.intake_key = ledger_key
        case.derived_stem = hashlib.sha256(f"{plant.id}\0".encode() + ledger_key).hexdigest()[:32]
        plant.store.table("intake").put(ledger_key, [case.id, content])
    plant.store.cases.save_input(case.id, text, headers)
    lifecycle.join_line(plant, case)
    plant.tally["accepted", route.name] += 1
    return Receipt(case, start=exchange)


def case_with_key(plant: Plant, route_name: str, text: str) -> Case | None:
    """By its intake key as a URL or a terminal gives it, where the number 17 and the text "17" look alike."""
    ledger = plant.store.table("intake")
    for ledger_key in _ledger_keys(route_name, text):
        if known := ledger.get(ledger_key):
            row = LedgerRow(*known)
            return _pruned(route_name, row) if row.ending else plant.live_case(row.case_id)
    return None


@lru_cache(maxsize=256)
def _ledger_keys(route_name: str, text: str) -> list[bytes]:
    """One search asks every plant the same."""
    keys = [text, _as_value(text)]
    if " " in text:  # a key of several parts, as its label has it
        keys += [text.split(" "), [_as_value(part) for part in text.split(" ")]]
    keys += [digest(key).hex() for key in keys]  # as `enqueue` gives them
    return list(dict.fromkeys(digest([route_name, key]) for key in keys))


def _as_value(text: str) -> Json:
    with suppress(BadValue):
        return parse(text.encode(errors="replace"), 4)
    return text


def replace_input(plant: Plant, case: Case, item: Item, headers: dict[str, str]) -> None:
    """For a final case that was queued in shadow mode, and so perhaps with a made-up reply in its body."""
    route = plant.conf.routes[case.route]
    try:
        body, text = _body(plant, route, item.data, headers)
        exchange = Exchange(body, {}, (), Origin(case.id, route.name, headers, plant.conf.settings))
        case.serial = _new_case(plant, route, item, exchange, None).serial
    except _BAD_INPUT as error:
        raise _refusal(error) from None
    case.shadow_parent = False
    plant.store.table("intake").put(case.intake_key, [case.id, digest(body)])
    plant.store.cases.save_input(case.id, text, headers)


def _refusal(error: BadValue | Invalid | StepError) -> Refusal:
    if isinstance(error, BadValue):
        return bad_input(error)
    if isinstance(error, Invalid):
        return Refusal("invalid", error.code, str(error), field=error.field)
    return Refusal("invalid", error.error.code, str(error))


def pin(plant: Plant, version: str, value: Json) -> None:
    """Stores a route's source or a plant's settings under its version, for the cases that name it."""
    if version not in plant.pinned:
        plant.store.table("versions").put(version, value)
        plant.pinned.add(version)


def _body(plant: Plant, route: Route, data: bytes, headers: Mapping[str, str]) -> tuple[Json, bytes]:
    """With its JSON text as it is stored, in which no escape hides a secret."""
    body = _validated(plant, route, data, headers)
    text = encode(body)
    plant.conf.scrubber.check(text)
    return body, text


@interruptible
def _validated(plant: Plant, route: Route, data: bytes, headers: Mapping[str, str]) -> Json:
    limits = plant.conf.limits
    if len(data) > limits.item_bytes:
        raise over_limit("item_bytes", limits.item_bytes)
    body = parse(data, limits.nesting)
    if isinstance(body, dict) and body.get("plant_id") not in (None, plant.id):
        raise Invalid("plant_id", f"names {str(body['plant_id'])[:80]!r}, but was sent to {plant.id}", "wrong_plant")
    if route.validator is None:
        return body
    try:
        checked = route.validator(body, headers)
    except Invalid:
        raise
    except BaseException as error:
        log.exception("an intake validator raised", extra={"plant_id": plant.id, "route": route.name})
        raise Invalid("", f"the route's validator raised {type(error).__name__}", "validator_crashed") from None
    return settle(body if checked is None else checked, limits.nesting)[0]


def _repeated(plant: Plant, route: Route, known: LedgerRow, content: bytes, parent: Case | None) -> Receipt | None:
    """None if the key is free after all."""
    try:
        case = _pruned(route.name, known) if known.ending else plant.live_case(known.case_id)
    except Damaged:
        case = None
    case = case or unreadable(known.case_id, route.name, "its record cannot be read")
    if parent and case.shadow_parent:
        return Receipt(case, True)
    if parent and case.shadowed and known.ending:  # it was pruned, and had sent nothing
        return Receipt(case, True) if parent.shadowed else None
    conflict = content != known.content
    if conflict and route.key is None:
        raise Refusal("conflict", "key_conflict", "this Idempotency-Key was used with another body", case_id=case.id)
    if conflict and case.filed:
        case.conflicts += 1
        plant.store.cases.save(case)
    plant.tally["duplicates", route.name] += 1
    return Receipt(case, True, conflict)


def _pruned(route_name: str, known: LedgerRow) -> Case:
    state, outcome, reason, shadowed = known.ending
    summary = reason and f"it ended with the reason {reason}"
    ending = Ending(state, outcome, "pruned", summary=summary)
    return Case(known.case_id, route_name, phase="final", ending=ending, shadowed=shadowed)


def _new_case(plant: Plant, route: Route, item: Item, exchange: Exchange, key: Json) -> Case:
    case = Case(item.case_id, route.name, route.version, plant.conf.settings_version, item.case_id, item.case_id)
    case.size = len(item.data) + item.stream_bytes
    case.created_ms = plant.host.clock.wall_ms()
    case.shadowed = plant.conf.options.mode == "shadow"
    if key is not None:
        case.label = (" ".join(map(str, key)) if isinstance(key, list) else str(key))[:_LABEL_LENGTH]
    if headers := exchange.headers:
        if _CORRELATION_ID.fullmatch(given := headers.get("x-correlation-id", "")):
            case.correlation_id = given
        case.trace_id = trace_id(headers) or case.trace_id
    case.tier = str(route.tier(exchange)) if isinstance(route.tier, Expression) else route.tier
    priority = route.priority(exchange) if isinstance(route.priority, Expression) else route.priority
    case.priority = int(max(-1000, min(1000, priority))) if isinstance(priority, int | float) else 0
    if route.serial_key:
        case.serial = shareable_key(route.serial_key, exchange)
    return case


def _check_room(plant: Plant, case: Case) -> None:
    counts = plant.store.cases.counts()
    limits = plant.conf.limits
    if counts.get("open", 0) - counts.get("waiting", 0) >= limits.queued_cases:
        error = over_limit("queued_cases", limits.queued_cases)
    elif counts.get("open_bytes", 0) + case.size > limits.queued_bytes:
        error = over_limit("queued_bytes", limits.queued_bytes)
    else:
        return
    raise Refusal("overloaded", error.code, f"the plant's queue is {error}")
