"""Builds a conf from its sources, and refuses it with every mistake that it holds."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs

from recloser.actors.application import Application
from recloser.actors.compiler.routes import compile_route
from recloser.actors.model.secrets import Scrubber, Secret
from recloser.actors.model.values import Json, digest
from recloser.actors.plant import PlantConf, PlantOptions, PortSpec, WebhookSpec
from recloser.actors.route import Route
from recloser.actors.settings import plugins
from recloser.actors.settings.conf_errors import ConfError, Mistake, Mistakes, mistake, unknown
from recloser.actors.settings.documents import Lines, located
from recloser.actors.settings.loaded_files import keeping
from recloser.actors.settings.typed import structure

from ..gateway.reserved import reserved_words
from . import run_time_rules
from .model import Conf, Registry
from .port_specs import Layer, dropped_bodies, policy_of, port_spec
from .sources import NAME, NAME_RULE, REGISTRY, Sources, read_sources
from .webhooks import webhooks_of

_OPTION_KEYS = frozenset(attrs.fields_dict(PlantOptions))
_SECTIONS = ("ports", "defaults", "webhooks")
"""The keys of a plant's file that its cases do not see."""


def load(folder: Path, earlier: Conf | None = None, *, holding: bool = False, faked: Collection[str] = ()) -> Conf:
    """`earlier` is the conf that this one replaces.

    With `holding`, a plant whose file has a mistake is held, and does not keep the others from running. So is one that
    `earlier` holds already. A mistake in a plant that is running refuses the reload, which leaves it running.
    """
    held: dict[str, str] = {}
    while True:
        try:
            return _load(folder, earlier, held, faked)
        except ConfError as error:
            found = _by_plant(error)
            may_hold = holding or (earlier is not None and found.keys() <= earlier.sources.held.keys())
            if None in found or not may_hold or found.keys() & held.keys():
                raise
            held |= {plant_id: why for plant_id, why in found.items() if plant_id}


def _by_plant(error: ConfError) -> dict[str | None, str]:
    """The first mistake of each plant's file, and under None one that lies elsewhere."""
    found: dict[str | None, str] = {}
    for each in error.mistakes:
        file = Path(str(each.where[0]))
        is_of_plant = file.parent == Path("plants") and NAME.fullmatch(file.stem)
        found.setdefault(file.stem if is_of_plant else None, str(each))
    return found


def _load(folder: Path, earlier: Conf | None, held: dict[str, str], faked: Collection[str]) -> Conf:
    lines: Lines = {}
    try:
        with located(lines):
            return build(read_sources(folder, lines, earlier.sources if earlier else None, held, faked))
    except ConfError as error:
        raise ConfError(*(_in_real_file(found, folder) for found in error.mistakes)) from None


def _in_real_file(found: Mistake, folder: Path) -> Mistake:
    """A file is known by its `.yaml` name, even if it was saved as `.yml`."""
    file = str(found.where[0])
    other = f"{file.removesuffix('.yaml')}.yml"
    if not (folder / file).exists() and (folder / other).exists():
        return attrs.evolve(found, where=(other, *found.where[1:]))
    return found


def build(sources: Sources) -> Conf:
    scrubber = Scrubber(secret for secrets in sources.secrets.values() for secret in secrets)
    with _building(sources, scrubber):
        return _Builder(sources, scrubber).conf()


@contextmanager
def _building(sources: Sources, scrubber: Scrubber) -> Iterator[None]:
    try:
        with keeping(sources.readings):
            yield
    except ConfError as error:
        raise ConfError(*(attrs.evolve(m, message=scrubber.text(m.message)) for m in error.mistakes)) from None


def absent_plant(conf: Conf) -> PlantConf:
    """Stands for a plant that has cases in the store and no file."""
    return PlantConf(Path(conf.sources.folder), conf.registry.limits, scrubber=conf.scrubber, gone=True)


class _Builder:
    def __init__(self, sources: Sources, scrubber: Scrubber) -> None:
        self._sources = sources
        self._scrubber = scrubber
        self._folder = Path(sources.folder)
        self._mistakes = Mistakes()
        self._shared_scrubber = Scrubber(sources.secrets.get(REGISTRY, ()))
        plugins.look_in(self._folder)
        self._registry = structure(sources.registry, Registry, (REGISTRY,), self._folder)
        self._defaults: Layer = self._registry.defaults, (REGISTRY, "defaults")
        self._tiers = set(policy_of([self._defaults]).deadline_ms)
        self._application = _application(self._registry.application)
        self._ports: dict[str, PortSpec] = {}
        self._routes: dict[str, Route] = {}
        self._webhooks: dict[str, WebhookSpec] = {}

    def conf(self) -> Conf:
        for name in self._registry.ports:
            with self._mistakes.noting():
                self._ports[name] = self._shared_port(name)
        flags = {name: name in self._ports and self._ports[name].side_effect for name in self._registry.ports}
        for name in self._sources.routes:
            with self._mistakes.noting():
                self._routes[name] = compile_route(name, self._sources.routes, flags, self._tiers)
        self._mistakes.raise_any()
        self._check_routes()
        with self._mistakes.noting():
            self._webhooks = webhooks_of({}, self._registry.webhooks, (REGISTRY, "webhooks"), self._routes)
        plants = {}
        for plant_id, document in self._sources.plants.items():
            file = f"plants/{plant_id}.yaml"
            with self._mistakes.noting():
                scrubber = self._scrubber_with(self._sources.secrets.get(file, ()))
                plants[plant_id] = self._plant(plant_id, file, document, scrubber, is_added=False)
        self._mistakes.raise_any()
        conf = Conf(
            self._sources, self._registry, self._routes, plants, self._scrubber, self._application, self._added_plant
        )
        plants |= {plant_id: conf.held_plant(why) for plant_id, why in self._sources.held.items()}
        return conf

    def _added_plant(self, plant_id: str, document: Json, secrets: Collection[Secret]) -> PlantConf:
        self._mistakes = Mistakes()
        scrubber = self._scrubber_with(secrets)
        with _building(self._sources, scrubber):
            with self._mistakes.noting():
                plant = self._plant(plant_id, f"plant {plant_id}", document, scrubber, is_added=True)
            self._mistakes.raise_any()
        return plant

    def _entry(self, name: str) -> Layer:
        declared = any(name in ports for ports in self._application.side_effects.values())
        return ({"side_effect": True} if declared else {}) | self._registry.ports[name], (REGISTRY, "ports", name)

    def _shared_port(self, name: str) -> PortSpec:
        if not NAME.fullmatch(name):
            raise mistake((REGISTRY, "ports", name), f"a port's name is {NAME_RULE}")
        spec = port_spec(name, [self._defaults], [self._entry(name)], self._folder, self._shared_scrubber)
        if not isinstance(self._registry.defaults.get("deadline_ms"), dict):  # tiers in `defaults:` are the whole list
            self._tiers |= spec.policy.deadline_ms.keys()
        self._check_tiers(self._entry(name))
        return spec

    def _check_tiers(self, layer: Layer) -> None:
        deadlines = layer[0].get("deadline_ms")
        for tier in deadlines if isinstance(deadlines, dict) else ():
            if tier not in self._tiers:
                raise mistake((*layer[1], "deadline_ms", tier), unknown("tier", tier, self._tiers))

    def _check_routes(self) -> None:
        dropped = dropped_bodies(self._routes.values(), self._ports)
        self._mistakes += [Mistake(given.where, why) for given, why in dropped]
        taken: dict[str, str] = {}
        for name, route in self._routes.items():
            file = f"routes/{name}.yaml"
            if route.path and taken.setdefault(route.path, name) != name:
                self._mistakes.append(Mistake((file, "intake", "path"), f"route {taken[route.path]} has this path"))
            if route.path and route.path in (reserved := reserved_words()):
                message = f"the API itself uses this path; it must be none of: {', '.join(sorted(reserved))}"
                self._mistakes.append(Mistake((file, "intake", "path"), message))
            refusal = self._application.check_route(self._folder, name, route.ports)
            if refusal:
                self._mistakes.append(Mistake((file, "steps"), refusal))
            effects = sorted(port for port, is_effect in route.ports.items() if is_effect)
            wanted = sorted(self._application.side_effects.get(name, effects))
            if effects != wanted:
                why = f"its side effects must be {', '.join(wanted) or 'none'}, and are {', '.join(effects) or 'none'}"
                self._mistakes.append(Mistake((file, "steps"), why))

    def _plant(self, plant_id: str, file: str, document: Json, scrubber: Scrubber, *, is_added: bool) -> PlantConf:
        keys = structure(document, dict[str, Any], (file,))
        shape = self._application.plant_settings
        typed_keys = attrs.fields_dict(shape).keys() if shape else set()
        known = {*_SECTIONS, *_OPTION_KEYS, *typed_keys}.union(*(r.plant_keys for r in self._routes.values()))
        hint = " (a key of your own is accepted once a route reads it, as `plant.<key>`)"
        self._mistakes += [Mistake((file, key), unknown("key", key, known) + hint) for key in keys if key not in known]
        options = structure({key: keys[key] for key in keys.keys() & _OPTION_KEYS}, PlantOptions, (file,))
        folder = None if is_added else self._folder
        typed = shape and structure({key: keys[key] for key in keys.keys() & typed_keys}, shape, (file,), folder)
        ports = self._ports_of(file, keys, is_added)
        own = {key: value for key, value in keys.items() if key not in _SECTIONS}
        facts = {"ports": {name: spec.facts for name, spec in ports.items()}}
        settings = attrs.asdict(options) | scrubber.settings(own | facts) | {"id": plant_id}
        return PlantConf(
            self._folder,
            self._registry.limits,
            options,
            ports,
            self._routes,
            settings,
            digest(settings).hex(),
            typed,
            scrubber,
            self._application,
            webhooks=self._webhooks_of(file, keys, is_added),
        )

    def _webhooks_of(self, file: str, keys: Json, is_added: bool) -> Mapping[str, WebhookSpec]:
        own = webhooks_of(self._registry.webhooks, keys.get("webhooks"), (file, "webhooks"), self._routes)
        for name, webhook in own.items():
            if not webhook.secrets:
                raise mistake((file, "webhooks", name), "missing key `secret`")
            if is_added:
                run_time_rules.check_webhook(webhook, self._webhooks.get(name), self._routes, (file, "webhooks", name))
        return {name: webhook for name, webhook in (self._webhooks | own).items() if webhook.secrets}

    def _scrubber_with(self, own: Collection[Secret]) -> Scrubber:
        """Not other plants' secrets: they would refuse this plant's data, and cost each of its calls a search."""
        return Scrubber([*self._sources.secrets.get(REGISTRY, ()), *own]) if own else self._shared_scrubber

    def _ports_of(self, file: str, keys: Json, is_added: bool) -> Mapping[str, PortSpec]:
        defaults: Layer = structure(keys.get("defaults"), dict[str, Any], (file, "defaults")), (file, "defaults")
        overrides = structure(keys.get("ports"), dict[str, dict[str, Any]], (file, "ports"))
        if not defaults[0] and not overrides:
            return self._ports
        for layer, where in [defaults, *((entry, (file, "ports", name)) for name, entry in overrides.items())]:
            if "shared_rate_per_s" in layer:
                raise mistake((*where, "shared_rate_per_s"), "is set in the registry, for all plants")
        policy_of([self._defaults, defaults])
        self._check_tiers(defaults)
        for name, entry in overrides.items():
            if name not in self._ports:
                raise mistake((file, "ports", name), unknown("port", name, self._ports))
            if is_added:
                run_time_rules.check_port(entry, self._ports[name], (file, "ports", name))
            self._check_tiers((entry, (file, "ports", name)))
        ports = dict(self._ports)
        for name in ports if defaults[0] else overrides:
            own = [(overrides[name], (file, "ports", name))] if name in overrides else []
            entries = [self._entry(name), *own]
            ports[name] = port_spec(name, [self._defaults, defaults], entries, self._folder, self._shared_scrubber)
            if is_added:
                run_time_rules.check_token_url(ports[name], self._ports[name], (file, "ports", name))
        for given, why in dropped_bodies(self._routes.values(), {name: ports[name] for name in overrides}):
            raise mistake((file, "ports", given.port), str(Mistake(given.where, why)))
        return ports


def _application(reference: str | None) -> Application:
    try:
        found = plugins.find(reference) if reference else Application()
    except ValueError as error:
        raise mistake((REGISTRY, "application"), str(error)) from None
    if not isinstance(found, Application):
        raise mistake((REGISTRY, "application"), f"`{reference}` is not a recloser.Application")
    return found
