"""The `process` steps of the decision route, in order. They hold every gate, and call nothing."""

from collections.abc import Callable

from attrs import evolve

from recloser import Exchange, Outcome, completed, failed

from . import billing, drafts, freshness, history, offers, plans, replies, times, wording
from .finding import for_ports
from .plant import MIN_CONFIDENCE
from .replies import if_fit
from .shapes import Json
from .verdicts import abstain, missing_input, withhold

FAMILIES = "model_a", "model_b"

_NO_STATE: Json = {"assets": [], "roles": [], "readings": []}
_PLANT_KEYS = "tariff", "monthly_kwh", "load_shares", "emission_factor_kg_per_kwh", "time_zone"


def admit(exchange: Exchange) -> Outcome:
    """Before any advice is sought: is there anything to decide?"""
    finding = for_ports(exchange.body)
    playbook = exchange.vars["playbook"]
    record = history.as_seen_by(exchange.vars["record"], exchange.case["id"])
    entry = playbook["entries"].get(finding["category"])
    state = freshness.usable_state(exchange)
    hazard = wording.label(finding["finding_id"]) if entry and entry.get("safety") else None
    exchange = exchange.with_vars(hazard=hazard)
    if refusal := _refusal(exchange, finding, record, entry):
        return refusal
    if state is None:
        if not _stands_alone(finding):
            return freshness.withhold_for_state(exchange)
        exchange = exchange.with_marks("state_unknown")
        state = _NO_STATE
    assets = set(finding["assets"])
    unlisted = assets.difference(state["assets"])
    if state["assets"] and unlisted:
        names = wording.listed([repr(name[: wording.LABEL_LENGTH]) for name in sorted(unlisted)])
        return withhold(exchange, "unknown_asset", f"The plant does not list {names}.")
    roles = {*map(str, exchange.plant.get("roles") or ()), *state["roles"]}
    actions = _staffed(entry["actions"], roles)
    if not actions:
        return missing_input(exchange, f"one of the roles {', '.join(entry['actions'][0]['owners'])}")
    spared = state.get("never_stop") or []
    protected = [asset.get("name", asset["id"]) for asset in spared if asset["id"] in assets]
    if protected and not hazard:  # a hazard's card goes out, and names what must keep running
        actions = [action for action in actions if not action.get("stops", True)]
    if not actions:
        names = wording.listed(list(map(wording.label, protected)))
        return withhold(exchange, "never_stop", f"Every action would stop or delay {names}, which must keep running.")
    kept = {
        "hazard": hazard,
        "never_stop": list(dict.fromkeys([*protected, *(asset.get("name", asset["id"]) for asset in spared)])),
        "bill": _bill(exchange, finding, state),
        "record": record,
        "at": playbook["at"],
        "default_timing": playbook["default_timing"],
        "entry": entry | {"actions": actions},
        "readings": [reading for reading in state["readings"] if reading["asset"] in assets],
        "query": f"{finding['category']} {finding['evidence']['metric']}",
    }
    return completed(evolve(exchange, body=finding, vars=kept))


def _refusal(exchange: Exchange, finding: Json, record: Json, entry: Json) -> Outcome | None:
    if record["closed_by"]:
        return withhold(exchange, "finding_closed", f"Closed by {wording.label(record['closed_by'])}.")
    if finding["finding_version"] < record["newest"]:
        return withhold(exchange, "lower_version", f"Version {record['newest']} has already been seen.")
    if entry is None:
        return abstain(exchange, "no_playbook_entry", f"The playbook has no {wording.label(finding['category'])}.")
    least = float(exchange.plant.get("min_confidence", MIN_CONFIDENCE))
    if finding["confidence"] < least:
        return withhold(exchange, "low_confidence", f"Its confidence of {finding['confidence']} is under {least}.")
    return None


def _bill(exchange: Exchange, finding: Json, state: Json) -> Json:
    if not state.get("billing"):
        return None
    zone = times.zone_of(exchange.plant.get("time_zone"))
    as_of = times.instant(state["as_of"] or exchange.vars["playbook"]["at"], zone)
    return billing.bill_for(times.window(finding["evidence"]["window"], zone), state["billing"], as_of, zone)


def _stands_alone(finding: Json) -> bool:
    """Whether it carries its own proof. A discovery's evidence is only the plant's state."""
    return "ops_clearance" in finding and "discovered_by" not in finding


def _staffed(actions: list[Json], roles: set[str]) -> list[Json]:
    narrowed = (one | {"owners": [role for role in one["owners"] if role in roles or not roles]} for one in actions)
    return [action for action in narrowed if action["owners"]]


def brief(exchange: Exchange) -> Outcome:
    """Weighs the condition test, and writes the one brief that both families get."""
    finding, actions = exchange.body, exchange.vars["entry"]["actions"]
    recalled, searched, zoomed, tested = exchange.vars["gathered"]
    memory = if_fit(replies.facts, recalled)
    advice = if_fit(replies.advice, searched)
    condition = if_fit(replies.condition, tested)
    details = if_fit(replies.details, zoomed, finding["assets"])
    answers = {"memory_unknown": memory, "no_oe_advisory": advice, "no_zoom": details}
    exchange = exchange.with_marks(*(mark for mark, answer in answers.items() if answer is None))
    if condition is None:
        if not _stands_alone(finding):
            detail = "The condition could not be tested, and the finding has no proof of its own."
            return withhold(exchange, "condition_test_down", detail, "condition_test")
        exchange = exchange.with_marks("condition_untested")
    elif not condition["holds"]:
        detail = wording.label(condition.get("detail") or "The condition does not hold.", 200)
        return withhold(exchange, "condition_not_met", detail)
    data = {
        "finding": {key: finding[key] for key in ("category", "assets", "evidence", "urgency")},
        "actions": [{key: action[key] for key in ("id", "title", "owners", "timing")} for action in actions],
        "details": details,
        "memory": memory,
        "advice": advice,
    }
    cited = {"memory": [fact["closure_id"] for fact in memory or ()], "advice": [one["id"] for one in advice or ()]}
    ask = {"data": data, "prompt": drafts.PROMPT, "schema": drafts.schema(actions)}
    return completed(exchange.with_vars(gathered=None, readings=None, ask=ask, details=details or {}, cited=cited))


def agree(exchange: Exchange) -> Outcome:
    """Two drafts must agree. With one family down, it may instead name the other in `resample`, and be run again."""
    actions, answers = exchange.vars["entry"]["actions"], exchange.vars["drafts"]
    found = {name: drafts.checked(reply, actions) for name, reply in zip(FAMILIES, answers, strict=True)}
    up = [name for name in FAMILIES if found[name]]
    down = [name for name in FAMILIES if not found[name]]
    pair = [found[name] for name in up]
    if lone := exchange.vars.get("resample"):
        pair.append(drafts.checked(exchange.vars["second_sample"], actions))
    if not pair or None in pair:
        why = [f"{name}: {_error_in(reply)}" for name, reply in zip(FAMILIES, answers, strict=True) if name in down]
        if lone:
            why.append(f"{lone}: no second sample")
        return failed("models_down", "; ".join(why))
    if len(pair) == 2:
        return _agreed(exchange.with_marks("one_family") if lone else exchange, pair, up)
    if str(exchange.plant.get("one_family_mode")).lower() == "true":  # `${NAME}` yields text
        return completed(exchange.with_vars(resample=up[0]))
    return withhold(exchange, "model_family_down", f"{down[0]} gave no draft, and one is not enough.", *down)


def _error_in(reply: Json) -> str:
    return wording.label(str(reply.get("down", "bad_reply"))) if isinstance(reply, dict) else "bad_reply"


def _agreed(exchange: Exchange, pair: list[Json], families: list[str]) -> Outcome:
    first, second = pair
    if (first["action"], first["owner"]) != (second["action"], second["owner"]):
        choices = " against ".join(f"{draft['action']} by {draft['owner']}" for draft in pair)
        return withhold(exchange, "action_seam_disagreement", f"The drafts differ: {choices}.")
    entry = exchange.vars["entry"]
    action = next(action for action in entry["actions"] if action["id"] == first["action"])
    if first["owner"] not in action["owners"]:
        return withhold(
            exchange, "owner_not_allowed", f"The playbook does not give {action['id']} to {first['owner']}."
        )
    explanations = (wording.explanation(draft["explanation"], exchange.body) for draft in pair)
    draft = {
        "owner": first["owner"],
        "timing": (first["timing"] == second["timing"] and first["timing"]) or exchange.vars["default_timing"],
        "explanation": next(filter(None, explanations), None),
        "drafted_by": families,
    }
    return completed(
        exchange.with_vars(
            draft=draft,
            action=action,
            entry=entry | {"actions": None},
            ask=None,
            drafts=None,
            simulation=None,
            plant={key: exchange.plant.get(key) for key in _PLANT_KEYS} | {"bill": exchange.vars["bill"]},
        )
    )


def weigh_simulation(exchange: Exchange) -> Outcome:
    """Outside its envelope a simulation supports nothing. A load on record then shows a limit, but not its size."""
    simulation = if_fit(replies.simulation, exchange.vars["simulation"])
    if simulation is None:
        return completed(exchange.with_vars(simulation=None).with_marks("no_simulation"))
    has_limit = any("movable_kw" in asset for asset in exchange.vars["details"].values())
    if has_limit and not simulation["in_envelope"] and exchange.vars["entry"]["priced"]:
        detail = "Only part of the load can be moved, and the simulator cannot say how much for this finding."
        return withhold(exchange, "simulator_out_of_envelope", detail)
    share = {"achievable_share": simulation["achievable_share"]} if simulation["in_envelope"] else None
    return completed(exchange.with_vars(simulation=share))


def propose(exchange: Exchange) -> Outcome:
    """The last gates. If they pass, the body is the offer that the card book weighs against the plant's live cards."""
    return _proposed(exchange, completed)


def _proposed(exchange: Exchange, then: Callable[[Exchange], Outcome]) -> Outcome:
    finding = exchange.body
    entry = exchange.vars["entry"]
    priced, planned = exchange.vars["proof"]
    price = if_fit(replies.price, priced) if entry["priced"] else None
    plan = if_fit(replies.plan, planned, finding)
    if not plan:
        exchange = exchange.with_marks("no_verify_builder")
        plan = plans.own_plan(finding, entry["verify_method"], entry["verify_days"])
    if entry["priced"] and price is None:
        return withhold(
            exchange, "calculator_down", "The card needs a price, and the calculator gave none.", "calculator"
        )
    if price and "missing" in price:
        return missing_input(exchange, price["missing"])
    if plan is None:
        return withhold(exchange, "proof_floor", "No plan is left by which to verify the action.", "verify_builder")
    offer = offers.write(finding, {**exchange.vars, "price": price, "plan": plan}, exchange.plant, exchange.degraded)
    return then(evolve(exchange, body=offer, vars={"hazard": exchange.vars["hazard"]}))


def deliver(exchange: Exchange) -> Outcome:
    """Follows the card book's verdict. If that is a card, the body is what the card sink is sent."""
    verdict = exchange.vars["verdict"]
    if verdict["decision"] == "withhold":
        return withhold(exchange, verdict["reason"], verdict["detail"], **verdict["about"])
    body = offers.delivery(exchange.body, verdict, exchange.case["id"])
    return completed(evolve(exchange, body=body, vars={"decision": verdict["decision"], "summary": verdict["summary"]}))


def decide(exchange: Exchange) -> Outcome:
    """The last step of a case that began under release 0.1.0, whose stored route has no card book."""
    return _proposed(exchange, lambda offered: history.deliver_alone(offered, exchange.vars["record"]))
