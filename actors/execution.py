"""A case's route, from its input and its journal to its outcome."""

from functools import lru_cache

import orjson
from attrs import asdict

from recloser.actors import effects
from recloser.actors.alerts import raise_alert
from recloser.actors.cases import PLANT_GONE, Case
from recloser.actors.compiler import recompile
from recloser.actors.effects import INTENT, Intent
from recloser.actors.expressions import Expression
from recloser.actors.intake import pin
from recloser.actors.mistakes import ConfError
from recloser.actors.outcomes import Error, Exchange, Failed, Origin, Outcome, StepError, Stopped
from recloser.actors.plant import Plant
from recloser.actors.routes import Route
from recloser.actors.run import Run, Scope, Wait
from recloser.actors.store import Damaged
from recloser.actors.values import BadValue, Json, encode, over_limit

_SUMMARY_LENGTH = 300


async def execute(run: Run) -> None:
    """Runs the route, and notes its outcome on the case. A resume is the same run again, over the journal."""
    plant, case = run.plant, run.case
    if not case.route_version:
        raise Damaged(f"the record of case {case.id} could not be read")
    if case.unsettled:
        effects.forget_settled(run)
    route = await _runnable_route(run)
    if _is_unstarted(run):
        _take_present_settings(run)
    outcome = await route.steps.run(_first_exchange(run), Scope(run), "")
    for path in list(case.unsettled):  # changed code can steer a resumed route away from a committed side effect
        await effects.deliver(run, path, Intent(*run.recall(path + INTENT)))
    note_outcome(case, route, outcome, plant.conf.limits.body_bytes)


def _first_exchange(run: Run) -> Exchange:
    plant, case, start, run.start = run.plant, run.case, run.start, None
    if start:
        return start
    body, headers = plant.store.cases.input(case.id)
    current = case.settings_version == plant.conf.settings_version
    settings = plant.conf.settings if current else _pinned(plant, case.settings_version)
    return Exchange(body, {}, (), Origin(case.id, case.route, headers, settings))


def route_of(plant: Plant, case: Case) -> Route:
    """The version that the case started with. Raises `ConfError` if code that it names is gone."""
    route = plant.conf.routes.get(case.route)
    if route and route.version == case.route_version:
        return route
    return _recompiled(encode(_pinned(plant, case.route_version)))


def note_outcome(case: Case, route: Route, outcome: Outcome, body_bytes: int) -> None:
    case.degraded = list(outcome.degraded)
    if isinstance(outcome, Failed):
        return note_failure(case, outcome.error)
    exchange = outcome.exchange
    try:
        if len(encode(exchange.body)) > body_bytes:
            raise over_limit("body_bytes", body_bytes)
    except BadValue as error:
        return note_failure(case, Error(error.code, f"the route's result is {error}"))
    case.state, case.outcome, case.body = "terminal", "completed", exchange.body
    case.decision, case.summary = _text(route.decision, exchange), _text(route.summary, exchange)
    if isinstance(outcome, Stopped):
        case.outcome, case.reason, case.outage = "stopped", outcome.reason, list(outcome.outage)
    return None


def note_failure(case: Case, error: Error) -> None:
    case.state, case.outcome, case.reason = "failed_infra", "failed", error.code
    case.error, case.body = asdict(error, recurse=False), None


async def _runnable_route(run: Run) -> Route:
    while True:
        try:
            if not run.plant.conf.gone:
                return route_of(run.plant, run.case)
            why = "the plant is no longer in the conf"
        except ConfError as error:
            why = f"the case's route cannot be loaded: {error}"
        raise_alert(run.plant, "parked", "conf", f"cases are parked: {why}", run.case.id)
        await Scope(run).wait(Wait(PLANT_GONE, why, 0, parked=True))


def _is_unstarted(run: Run) -> bool:
    """Whether the case's settings are outdated and nothing in its journal depends on them."""
    conf, case = run.plant.conf, run.case
    if case.settings_version == conf.settings_version and case.shadowed == (conf.options.mode == "shadow"):
        return False
    return next(run.plant.store.journal.entries(case.id), None) is None


def _take_present_settings(run: Run) -> None:
    conf, case = run.plant.conf, run.case
    pin(run.plant, conf.settings_version, conf.settings)
    run.start = None
    case.settings_version, case.shadowed = conf.settings_version, conf.options.mode == "shadow"
    run.plant.store.cases.save(case)


def _pinned(plant: Plant, version: str) -> Json:
    if (value := plant.store.table("versions").get(version)) is None:
        raise Damaged(f"version {version} is missing")
    return value


@lru_cache(maxsize=256)
def _recompiled(source: bytes) -> Route:
    return recompile(orjson.loads(source))


def _text(expression: Expression | None, exchange: Exchange) -> str | None:
    try:
        value = expression and expression(exchange)
    except StepError:
        return None
    return None if value is None else str(value)[:_SUMMARY_LENGTH]
