"""From a port's entries in the registry and in a plant's file to what its actors are started with."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeGuard

import attrs

from recloser.actors.model.policy import CALLS, STANDARD_TIER, Policy
from recloser.actors.model.secrets import Scrubber
from recloser.actors.model.values import Json, digest
from recloser.actors.plant import PortSpec
from recloser.actors.route import GivenBody, Route
from recloser.actors.settings import plugins
from recloser.actors.settings.conf_errors import ConfError, Mistake, Where, mistake, unknown
from recloser.actors.settings.loaded_files import as_loaded
from recloser.actors.settings.typed import keys_of, structure
from recloser.ports.base import PortActor
from recloser.ports.http.connection import ConnectionSettings

from .credentials import inherited

if TYPE_CHECKING:
    from recloser.ports.http.settings import HttpSettings

BUILT_IN = {
    "http": "recloser.ports.http.port:HttpPort",
    "openai": "recloser.ports.models.openai:OpenAiPort",
    "anthropic": "recloser.ports.models.anthropic:AnthropicPort",
}
ENTRY_POINTS = "recloser.ports"
POLICY_KEYS = frozenset(attrs.fields_dict(Policy))
_WIRING_KEYS = frozenset({"type", "side_effect", "isolation"})

Layer = tuple[Mapping[str, Json], Where]
"""Keys that override those of the layers before them, and where they stand."""


def port_spec(
    name: str, defaults: Sequence[Layer], entries: Sequence[Layer], folder: Path, scrubber: Scrubber
) -> PortSpec:
    """`entries` is the registry's entry, then the plant's. An entry that gives another `type` starts afresh."""
    first, where = entries[0]
    side_effect = structure(first.get("side_effect", False), bool, (*where, "side_effect"))
    for entry, place in entries[1:]:
        if entry.get("side_effect", side_effect) != side_effect:
            raise mistake((*place, "side_effect"), "is set in the registry, for all plants")
        if entry.get("type", first.get("type")) != first.get("type"):
            entries = [({key: first[key] for key in first.keys() & POLICY_KEYS}, where), (entry, place)]
    keys, place_of = _merged(entries)
    if "type" not in keys:
        raise mistake(where, "missing key `type`")
    actor = actor_of(structure(keys["type"], str, place_of["type"]), place_of["type"])
    if len(entries) > 1:
        (shared, _), of_plant = entries
        entries = [(inherited(shared, of_plant[0], actor.Settings, scrubber), where), of_plant]
        keys, place_of = _merged(entries)
    known = {*_WIRING_KEYS, *POLICY_KEYS, *keys_of(actor.Settings)}
    unknown_keys = [Mistake(place_of[key], unknown("key", key, known)) for key in keys if key not in known]
    if unknown_keys:
        raise ConfError(*unknown_keys)
    own = {key: keys[key] for key in keys.keys() - POLICY_KEYS - _WIRING_KEYS}
    settings: object = _structured(own, actor.Settings, place_of, entries[-1][1], folder)
    in_entries = [({key: entry[key] for key in entry.keys() & POLICY_KEYS}, place) for entry, place in entries]
    policy = policy_of([*defaults, (actor.defaults, where), *in_entries])
    isolated = _is_isolated(actor, keys.get("isolation"), place_of.get("isolation", where))
    if "budget" in keys:
        _check_unit(policy, actor, place_of["budget"])
    fingerprint = digest([keys, _fingerprinted(policy), _file_stamps(settings)]).hex()
    facts = {"type": keys["type"], **actor.describe(settings)}
    endpoint_of = settings.endpoint_finder() if is_http(settings) else None
    return PortSpec(name, actor, settings, policy, side_effect, isolated, facts, fingerprint, endpoint_of)


def _check_unit(policy: Policy, actor: type[PortActor], where: Where) -> None:
    """A budget in a unit that is never reported would never hold."""
    if policy.budget and actor.usage_units is not None:
        units = [CALLS, *actor.usage_units]
        if policy.budget.unit not in units:
            raise mistake((*where, "unit"), unknown("unit", policy.budget.unit, units))


def _fingerprinted(policy: Policy) -> Json:
    """Without the limits that earlier releases lack, if unset. An upgrade must not count as new settings."""
    optional = ("shared_rate_per_s", "budget")
    return {key: value for key, value in attrs.asdict(policy).items() if value is not None or key not in optional}


def is_http(settings: object) -> "TypeGuard[HttpSettings]":
    """A node whose ports speak no HTTP never loads the client."""
    if not isinstance(settings, ConnectionSettings):
        return False
    from recloser.ports.http.settings import HttpSettings

    return isinstance(settings, HttpSettings)


def dropped_bodies(routes: Iterable[Route], ports: Mapping[str, PortSpec]) -> Iterator[tuple[GivenBody, str]]:
    """Each step's `body` of which its port would leave some out, with what to say of it."""
    for given in (given for route in routes for given in route.bodies if given.port in ports):
        settings = ports[given.port].settings
        if is_http(settings) and settings.would_drop(given.fields):
            why = (
                f"a {settings.method} to port {given.port} has no body, and its URL and headers leave some of this out"
            )
            yield given, f"{why}; give the port `send_body: true`, or `send_body: false` if that is meant"


def policy_of(layers: Sequence[Layer]) -> Policy:
    keys, place_of = _merged([({"deadline_ms": dict(Policy().deadline_ms)}, ()), *layers])
    if not isinstance(keys["deadline_ms"], dict):
        keys["deadline_ms"] = {STANDARD_TIER: structure(keys["deadline_ms"], int, place_of["deadline_ms"])}
    policy: Policy = _structured(keys, Policy, place_of, layers[-1][1], Path())
    return policy


def _merged(layers: Sequence[Layer]) -> tuple[dict[str, Json], dict[str, Where]]:
    keys: dict[str, Json] = {}
    place_of: dict[str, Where] = {}
    for layer, where in layers:
        for key, value in layer.items():
            under = keys.get(key)
            if key == "deadline_ms" and under and not isinstance(under, dict):
                under = {STANDARD_TIER: under}
            both = isinstance(value, dict) and isinstance(under, dict) and key != "schema"
            keys[key] = under | value if both else value
            place_of[key] = *where, key
    return keys, place_of


def _structured(keys: Json, shape: type, place_of: Mapping[str, Where], otherwise: Where, folder: Path) -> Any:
    """Each mistake is put at the layer that gave its key."""

    def placed(found: Mistake) -> Mistake:
        path = found.where[1:]
        place = place_of.get(str(path[0])) if path else None
        return Mistake((*place, *path[1:]) if place else (*otherwise, *path), found.message)

    try:
        return structure(keys, shape, ("",), folder)
    except ConfError as error:
        raise ConfError(*map(placed, error.mistakes)) from None


def _installed_types() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}


def actor_of(kind: str, where: Where) -> type[PortActor]:
    if ":" not in kind:
        known = BUILT_IN if kind in BUILT_IN else BUILT_IN | _installed_types()
        if kind not in known:
            raise mistake(where, f"{unknown('type', kind, known)} (a class of your own is written `module:Class`)")
        kind = known[kind]
    try:
        actor = plugins.find(kind)
    except ValueError as error:
        raise mistake(where, str(error)) from None
    if not (isinstance(actor, type) and issubclass(actor, PortActor)) or actor.handle is PortActor.handle:
        raise mistake(where, f"`{kind}` must be a subclass of recloser.PortActor with a `handle` method")
    if not attrs.has(actor.Settings):
        raise mistake(where, f"`{kind}.Settings` must be an attrs class")
    if taken := attrs.fields_dict(actor.Settings).keys() & (POLICY_KEYS | _WIRING_KEYS):
        raise mistake(where, f"`{kind}.Settings` has a field that the registry itself uses: {', '.join(sorted(taken))}")
    return actor


def _is_isolated(actor: type[PortActor], isolation: Json, where: Where) -> bool:
    blocks = not inspect.iscoroutinefunction(actor.handle)
    chosen = isolation and structure(isolation, Literal["worker", "process"], where)  # type: ignore[arg-type]
    if blocks and chosen == "worker":
        raise mistake(where, "a plain `def handle` would block the worker; write `async def handle`")
    return blocks or chosen == "process"


def _file_stamps(settings: Any) -> list[int]:
    """So that a renewed certificate, or an edited file that a port reads at its start, counts as new settings."""
    paths = (getattr(settings, name) for name in attrs.fields_dict(type(settings)))
    return as_loaded(_changed_at_ns, *(path for path in paths if isinstance(path, Path)))


def _changed_at_ns(*paths: Path) -> list[int]:
    return [path.stat().st_mtime_ns for path in paths if path.is_file()]
