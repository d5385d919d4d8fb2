"""The endpoints that read and steer cases."""

import asyncio

import orjson
from aiohttp import web

from recloser.actors.commands import (
    AwaitCases,
    Cancel,
    FindCase,
    GetBodies,
    GetFullId,
    GetJournal,
    GetRecording,
    ListCases,
    NewestCases,
    Redrive,
    Resolve,
)
from recloser.actors.model.cases import STATES
from recloser.actors.model.errors import Refusal
from recloser.actors.model.id_forms import FULL_ID, ID_RULE, is_id
from recloser.actors.model.values import Json, encode
from recloser.actors.settings.conf_errors import unknown
from recloser.actors.views import case_ids as ids

from ..all_workers import ask_every_worker
from ..routing import ApiRequest, endpoint, json_reply, respond

_FILTERS = "state", "reason", "route", "key", "since", "until", "cursor"
MAX_PAGE = 1000
CHUNK_ITEMS = 100
"""How many cases a worker is asked about at once. Its other plants wait meanwhile."""


class CaseBatch:
    """Many cases for one reply. A short request can name a large case often, so their bodies have a budget."""

    def __init__(self, request: ApiRequest) -> None:
        self._request = request
        self._room_bytes = request.gateway.conf.registry.limits.batch_bytes

    def add(self, case: dict[str, Json]) -> dict[str, Json]:
        if case.get("body") is not None:
            body = encode(case["body"])
            self._room_bytes -= len(body)
            case |= {"body": orjson.Fragment(body)} if self._room_bytes >= 0 else {"body": None, "body_omitted": True}
        return case

    async def follow(self, case_ids: list[str], wait_s: float) -> list[Json]:
        gateway = self._request.gateway
        plant_id = self._request.path["plant"]
        found = []
        end_s = gateway.loop.time() + wait_s
        for first in range(0, len(case_ids), CHUNK_ITEMS):
            chunk = case_ids[first : first + CHUNK_ITEMS]
            left_s = max(0, end_s - gateway.loop.time())
            cases = await gateway.backend.value(plant_id, AwaitCases(chunk, left_s, batch=True))
            found += [self.add(case) for case in cases]
        return found


def checked_id(text: object) -> str:
    if not is_id(text):
        raise Refusal("not_found", "unknown_case", f"there is no such case: {ID_RULE}")
    return str(text)


async def full_id(request: ApiRequest, given: str | None = None) -> str:
    """Of the plant's case that is given, or else named in the path, by its id or its short form."""
    text = checked_id(given or request.path["case_id"])
    if FULL_ID.fullmatch(text):
        return text
    return str(await request.gateway.backend.value(request.path["plant"], GetFullId(text)))


@endpoint("GET", "/v1/plants/{plant}/cases/{case_id}", "read", query=("wait",), gives={200: "Case"})
async def get_case(request: ApiRequest) -> web.Response:
    """One case. With `wait`, once it is final or that many seconds have passed."""
    command = AwaitCases([await full_id(request)], request.wait_s)
    return respond(*await request.gateway.backend.ask(request.path["plant"], command))


@endpoint("POST", "/v1/plants/{plant}/cases/lookup", "any", query=("wait",), takes="CaseIds", gives={200: "Cases"})
async def look_up_cases(request: ApiRequest) -> web.Response:
    """The cases of `{"case_ids": [...]}`. With `wait`, once all are final or that many seconds have passed.

    A token without `read` may ask only for cases that its own submissions made.
    """
    case_ids = (await request.order()).get("case_ids")
    if not isinstance(case_ids, list) or len(case_ids) > MAX_PAGE:
        raise Refusal("malformed", "invalid", f"`case_ids` must be a list of at most {MAX_PAGE} ids", field="case_ids")
    if not all(request.caller.may_follow(checked_id(case_id)) for case_id in case_ids):
        why = "following a case that this token did not submit first needs a token with the scope `read`"
        raise Refusal("forbidden", "forbidden", why)
    case_ids = [await full_id(request, case_id) for case_id in case_ids]
    return json_reply({"cases": await CaseBatch(request).follow(case_ids, request.wait_s)})


@endpoint("GET", "/v1/plants/{plant}/cases", "read", query=(*_FILTERS, "limit"), gives={200: "Cases"})
async def list_cases(request: ApiRequest) -> web.Response:
    """A page of cases, newest first, without their bodies. Each filter narrows it."""
    return respond(*await request.gateway.backend.ask(request.path["plant"], ListCases(**_page_query(request))))


def _page_query(request: ApiRequest) -> dict[str, Json]:
    query = request.http.query
    states = (*STATES, "parked")
    for name in _FILTERS:
        if name != "cursor" and query.get(name) == "":
            raise Refusal("malformed", "bad_query", f"`{name}` is empty; to match every case, leave it out")
    filters = {name: query.get(name) or None for name in _FILTERS}
    if filters["state"] and filters["state"] not in states:
        raise Refusal("malformed", "bad_query", unknown("state", filters["state"], states))
    if filters["cursor"] and not FULL_ID.fullmatch(filters["cursor"]):
        raise Refusal("malformed", "bad_query", "`cursor` must be the `next` of an earlier page")
    for name in ("since", "until"):
        text = filters[name]
        try:
            filters[name] = text and ids.fixed_time(text, request.gateway.boot.clock.wall_ms())
        except ValueError as error:
            raise Refusal("malformed", "bad_query", f"`{name}`: {error}") from None
    return {**filters, "limit": max(1, int(request.number("limit", 100, MAX_PAGE)))}


@endpoint("GET", "/v1/cases", "read", query=("plant", *_FILTERS, "outage", "limit"))
async def list_all_cases(request: ApiRequest) -> web.Response:
    """A page of every plant's cases, newest first. Each filter narrows it."""
    filters = _page_query(request)
    limit = filters["limit"]
    outage = request.http.query.get("outage", "false").lower()
    if outage not in ("true", "false"):
        raise Refusal("malformed", "bad_query", "`outage` must be true or false")
    pages = await ask_every_worker(request, NewestCases(filters | {"outage": outage == "true"}))
    floor = max((page["next"] or "" for page in pages), default="")  # below it, some worker has not looked yet
    cases = [case for page in pages for case in page["cases"] if case["case_id"] >= floor]
    cases.sort(key=lambda case: case["case_id"], reverse=True)
    following = cases[limit - 1]["case_id"] if len(cases) > limit else floor
    return json_reply({"cases": cases[:limit], "next": following or None})


@endpoint("GET", "/v1/cases/{case_id}", "read", query=("plant",))
async def show_case(request: ApiRequest) -> web.Response:
    """A case of any plant, with its `timeline` and `why` it is where it is."""
    case_id = checked_id(request.path["case_id"])
    answers = await request.gateway.backend.ask_all(FindCase(case_id, plants=request.plants))
    if None in answers and not any(answers):
        answers = await ask_every_worker(request, FindCase(case_id))
    if not any(answers):
        request.gateway.backend.require_owners(request.plants)
    found = {case["case_id"]: case for answer in answers for case in answer or ()}
    return json_reply(found[ids.only(case_id, list(found))])


@endpoint("GET", "/v1/plants/{plant}/cases/{case_id}/bodies", "read")
async def get_bodies(request: ApiRequest) -> web.Response:
    """A case's input, what each port was sent and answered, its signals and its result."""
    from ...rehearsal.rebuilt_requests import add_requests, lacks_requests  # here, to spare an idle node's memory

    gateway = request.gateway
    plant_id = request.path["plant"]
    case_id = await full_id(request)
    bodies = await gateway.backend.value(plant_id, GetBodies(case_id))
    if lacks_requests(bodies):
        async with gateway.replay_turn:  # one at a time and off the loop, so that intake goes on
            recording = await gateway.backend.value(plant_id, GetRecording(case_id))
            await asyncio.to_thread(add_requests, bodies, recording, gateway.boot.folder.path, gateway.conf.scrubber)
    return json_reply(bodies)


@endpoint("GET", "/v1/plants/{plant}/cases/{case_id}/recording", "read")
async def get_recording(request: ApiRequest) -> web.Response:
    """What `cases replay` needs: the case's input, its journal, and the route and settings that it ran with."""
    case_id = await full_id(request)
    return respond(*await request.gateway.backend.ask(request.path["plant"], GetRecording(case_id)))


@endpoint("GET", "/v1/plants/{plant}/cases/{case_id}/journal", "read")
async def get_journal(request: ApiRequest) -> web.Response:
    """A case with its input, and every step and attempt that its runs recorded."""
    case_id = await full_id(request)
    return respond(*await request.gateway.backend.ask(request.path["plant"], GetJournal(case_id)))


@endpoint("POST", "/v1/plants/{plant}/cases/{case_id}/cancel", "operate", takes="ForcedOrder", gives={200: "Case"})
async def cancel_case(request: ApiRequest) -> web.Response:
    """Cancel a case. One that is `terminalizing` needs `{"force": true}`, which gives its side effect up.

    With `{"skip_undo": true}`, no `undo` and no `finally` runs.
    """
    order = await request.order()
    case_id = await full_id(request)
    force = order.get("force") is True
    skip_undo = order.get("skip_undo") is True
    case = await request.gateway.backend.value(request.path["plant"], Cancel(case_id, force, skip_undo))
    await request.audit(
        "cases cancel" + " --force" * force + " --skip-undo" * skip_undo, case_id, order, case.pop("before")
    )
    return json_reply(case)


@endpoint("POST", "/v1/plants/{plant}/cases/{case_id}/redrive", "operate", takes="ForcedOrder", gives={200: "Case"})
async def redrive_case(request: ApiRequest) -> web.Response:
    """Run a failed, timed-out, parked, shadowed or outage-stopped case again, as the same case.

    If a catch has committed something because of the failure, it needs `{"force": true}`. With `{"rest": true}`, only
    the branches in which nothing was committed because of a failure are tried again.
    """
    order = await request.order()
    case_id = await full_id(request)
    force = order.get("force") is True
    rest = order.get("rest") is True
    case = await request.gateway.backend.value(request.path["plant"], Redrive(case_id, force, rest))
    await request.audit("cases redrive" + " --force" * force + " --rest" * rest, case_id, order, case.pop("before"))
    return json_reply(case)


@endpoint("POST", "/v1/plants/{plant}/cases/{case_id}/resolve", "operate", takes="ResolveOrder", gives={200: "Case"})
async def resolve_case(request: ApiRequest) -> web.Response:
    """Settle a side effect that is parked or waiting, as `{"as": "sent"}` or `{"as": "refused"}`.

    If the case has several, `step` names one of them, or is `all`.
    """
    order = await request.order()
    case_id = await full_id(request)
    verdict = order.get("as")
    step = order.get("step")
    if verdict not in ("sent", "refused"):
        raise Refusal("malformed", "invalid", "`as` must be `sent` or `refused`", field="as")
    if not isinstance(step, str | None):
        raise Refusal("malformed", "invalid", '`step` must be text, such as "2.0.1"', field="step")
    case = await request.gateway.backend.value(request.path["plant"], Resolve(case_id, verdict, step))
    before = {"steps": case.pop("steps"), "was": case.pop("before")}
    await request.audit(f"cases resolve --as {verdict}", case_id, order, before)
    return json_reply(case)
