"""The endpoints that read and steer cases."""

import re

from aiohttp import web

from recloser.actors.cases import STATES
from recloser.actors.envelopes import Refusal
from recloser.actors.mistakes import unknown
from recloser.supervision.gateway.routing import Visit, endpoint, json_reply, respond

_CASE_ID = re.compile(r"[0-9a-f]{32}")
MAX_PAGE = 1000


def checked_id(text: object) -> str:
    if not isinstance(text, str) or not _CASE_ID.fullmatch(text):
        raise Refusal(404, "unknown_case", "there is no such case: a case id is 32 hex digits")
    return text


@endpoint("GET", "/v1/plants/{plant}/cases/{case_id}", "read", query=("wait",), gives={200: "Case"})
async def get_case(visit: Visit) -> web.Response:
    """One case. With `wait`, once it is final or that many seconds have passed."""
    arguments = {"case_ids": [checked_id(visit.path["case_id"])], "wait_s": visit.wait_s, "batch": False}
    return respond(*await visit.gateway.backend.ask(visit.path["plant"], "await_cases", arguments))


@endpoint("POST", "/v1/plants/{plant}/cases/lookup", "any", query=("wait",), takes="CaseIds", gives={200: "Cases"})
async def look_up_cases(visit: Visit) -> web.Response:
    """The cases of `{"case_ids": [...]}`. With `wait`, once all are final or that many seconds have passed.

    A token without `read` may ask only for cases that its own submissions made.
    """
    case_ids = (await visit.order()).get("case_ids")
    if not isinstance(case_ids, list) or len(case_ids) > MAX_PAGE:
        raise Refusal(400, "invalid", f"`case_ids` must be a list of at most {MAX_PAGE} ids", field="case_ids")
    if not all(visit.caller.may_follow(checked_id(case_id)) for case_id in case_ids):
        why = "following a case that this token did not submit first needs a token with the scope `read`"
        raise Refusal(403, "forbidden", why)
    found = await visit.gateway.backend.value(
        visit.path["plant"], "await_cases", case_ids=case_ids, wait_s=visit.wait_s, batch=True
    )
    return json_reply({"cases": found})


@endpoint(
    "GET",
    "/v1/plants/{plant}/cases",
    "read",
    query=("state", "reason", "route", "cursor", "limit"),
    gives={200: "Cases"},
)
async def list_cases(visit: Visit) -> web.Response:
    """A page of cases, newest first, without their bodies. Filter by `state`, `reason` or `route`."""
    query, states = visit.request.query, (*STATES, "parked")
    filters = {name: query.get(name) or None for name in ("state", "reason", "route", "cursor")}
    if filters["state"] and filters["state"] not in states:
        raise Refusal(400, "bad_query", unknown("state", filters["state"], states))
    if filters["cursor"] and not _CASE_ID.fullmatch(filters["cursor"]):
        raise Refusal(400, "bad_query", "`cursor` must be the `next` of an earlier page")
    limit = max(1, int(visit.number("limit", 100, MAX_PAGE)))
    return respond(*await visit.gateway.backend.ask(visit.path["plant"], "cases", {**filters, "limit": limit}))


@endpoint("GET", "/v1/plants/{plant}/cases/{case_id}/journal", "read")
async def get_journal(visit: Visit) -> web.Response:
    """A case with its input, and every step and attempt that its runs recorded."""
    arguments = {"case_id": checked_id(visit.path["case_id"])}
    return respond(*await visit.gateway.backend.ask(visit.path["plant"], "journal", arguments))


@endpoint("POST", "/v1/plants/{plant}/cases/{case_id}/cancel", "operate", takes="CancelOrder", gives={200: "Case"})
async def cancel_case(visit: Visit) -> web.Response:
    """Cancel a case. One that is `terminalizing` needs `{"force": true}`, and its side effect then counts as sent."""
    order, case_id = await visit.order(), checked_id(visit.path["case_id"])
    force = order.get("force") is True
    case = await visit.gateway.backend.value(visit.path["plant"], "cancel", case_id=case_id, force=force)
    await visit.audit("cases cancel --force" if force else "cases cancel", case_id, order, case.pop("before"))
    return json_reply(case)


@endpoint("POST", "/v1/plants/{plant}/cases/{case_id}/redrive", "operate", gives={200: "Case"})
async def redrive_case(visit: Visit) -> web.Response:
    """Run a failed, timed-out, parked, shadowed or outage-stopped case again, as the same case."""
    order, case_id = await visit.order(), checked_id(visit.path["case_id"])
    case = await visit.gateway.backend.value(visit.path["plant"], "redrive", case_id=case_id)
    await visit.audit("cases redrive", case_id, order, case.pop("before"))
    return json_reply(case)
