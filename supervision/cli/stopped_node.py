"""A stopped node's data folder, opened for reading. It is a `NodeReader`."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import lmdb
from attrs import evolve

from recloser.actors.application import Application, View
from recloser.actors.commands import ListCases
from recloser.actors.engine import alerts
from recloser.actors.model.clock import Clock
from recloser.actors.model.errors import Refusal
from recloser.actors.model.policy import Limits, Policy
from recloser.actors.model.store import Damaged
from recloser.actors.model.values import copy
from recloser.actors.plant import Host, Plant, PlantConf, PortSpec
from recloser.actors.settings import plugins
from recloser.actors.views import across_plants, application_queries, bodies, case_ids, queries
from recloser.actors.views.breakers import stored_circuit
from recloser.ports.store.folder import DataFolder, FolderError
from recloser.ports.store.plant import LmdbPlantStore, plants_in
from recloser.ports.store.shard import Shard

from ..gateway.path_patterns import pattern_of
from ..gateway.problems import with_status
from ..monitoring import audit, diagnosis
from ..rehearsal.rebuilt_requests import add_requests, lacks_requests
from .client import Problem
from .options import BadInput, Failure
from .reading import Plants


class StoppedNode:
    def __init__(self, data: Path, application: Callable[[], Application], conf: Path | None) -> None:
        """`conf` holds the code that the cases' routes name."""
        self._conf = conf
        self._application = application
        try:
            self._folder = DataFolder(data)
            self._folder.require_own_data("name a running node with --url")
        except FolderError as error:
            raise BadInput(f"no node is running, and {error}") from None
        self._host = Host(self._folder.path, Clock(time.time() - time.monotonic()))

    def status(self, plants: Plants = ()) -> Any:
        with self._opened(plants, with_ports=True) as (found, _):
            return copy(diagnosis.status([], across_plants.overview(found), []))

    def plants(self) -> Any:
        with self._opened() as (found, _):
            return [{**summary, "mode": None} for summary in across_plants.summaries(found)]

    def tree(self, plants: Plants = ()) -> Any:
        return []

    def nodes(self) -> Any:
        return []

    def breakers(self, plants: Plants = ()) -> Any:
        with self._opened(plants, with_ports=True) as (found, _):
            return across_plants.all_breakers(found)

    def alerts(self, plants: Plants = ()) -> Any:
        with self._opened(plants) as (found, control):
            stored = LmdbPlantStore(control, "node", self._host.clock).table("alerts").values()
            own = [] if plants else [alert for _, alert in stored]
            return copy(alerts.latest_first(across_plants.all_alerts(found) + own))

    def audit(self, plants: Plants, limit: int) -> Any:
        with self._opened(plants) as (_, control):
            return copy(audit.latest(control, list(plants) or None, limit))

    def cases(self, plants: Plants = (), **filters: Any) -> Any:
        with self._opened(plants) as (found, _):
            return copy(queries.newest_cases(found, ListCases(**filters)))

    def case(self, case_id: str, plants: Plants = ()) -> Any:
        if self._conf:
            plugins.look_in(self._conf)
        with self._opened(plants) as (found, _):
            details = {detail["case_id"]: detail for detail in across_plants.find_case(found, case_id)}
            return copy(details[case_ids.only(case_id, list(details))])

    def bodies(self, plant_id: str, case_id: str) -> Any:
        with self._opened([plant_id]) as ([plant], _):
            found = copy(bodies.of(plant, queries.find(plant, case_id)))
        if lacks_requests(found):
            add_requests(found, self.recording(plant_id, case_id), self._folder.path, plant.conf.scrubber)
        return found

    def recording(self, plant_id: str, case_id: str) -> Any:
        with self._opened([plant_id]) as (found, _):
            return copy(queries.recording(found[0], case_id))

    def view(self, plant_id: str, *path: str, **query: Any) -> Any:
        application = self._application()
        given = {name: str(value) for name, value in query.items() if value is not None}
        with self._opened([plant_id]) as ([plant], _):
            plant.conf = evolve(plant.conf, application=application)
            for view in application.endpoints:
                match = pattern_of(view.path).fullmatch("/".join(path))
                if match and isinstance(view, View):
                    return copy(application_queries.read(plant, view.path, given | match.groupdict()))
        raise Failure(f"no node is running on {self._folder.path}; start one with `recloser serve`")

    @contextmanager
    def _opened(self, wanted: Plants = (), *, with_ports: bool = False) -> Iterator[tuple[list[Plant], Shard]]:
        """The plants, and the node's own shard."""
        try:
            with ExitStack() as stack:
                folder = stack.enter_context(self._folder.readable())
                *shards, control = (stack.enter_context(closing(Shard(file))) for file in folder.files)
                plants = sorted(self._plants(shards, wanted, with_ports), key=lambda plant: plant.id)
                if absent := set(wanted) - {plant.id for plant in plants}:
                    raise Refusal("not_found", "unknown_plant", f"the store holds no case of a plant `{min(absent)}`")
                yield plants, control
        except Refusal as refusal:
            raise Problem(with_status(refusal.problem)) from None
        except (lmdb.Error, Damaged, FolderError) as error:
            raise Failure(f"the store cannot be read: {error}; `recloser verify` says more") from None

    def _plants(self, shards: list[Shard], wanted: Plants, with_ports: bool) -> Iterator[Plant]:
        bare = PlantConf(Path(), Limits())
        for shard in shards:
            for plant_id in plants_in(shard):
                if wanted and plant_id not in wanted:
                    continue
                store = LmdbPlantStore(shard, plant_id, self._host.clock)
                notes = store.table("plant")
                custody = notes.get("custody")
                if custody and custody[0] in ("left", "gone", "arriving"):
                    continue  # release 0.1 moved it to another node
                plant = Plant(plant_id, bare, store, self._host)
                plant.paused = bool(notes.get("paused"))
                if with_ports:
                    self._add_ports(plant, notes.get("fingerprints") or {})
                yield plant

    def _add_ports(self, plant: Plant, fingerprints: dict[str, str]) -> None:
        """They are those that the store last saw, so no conf is needed."""
        policy = Policy()
        ports = {
            name: PortSpec(name, object, None, policy, False, False, {}, fingerprint)
            for name, fingerprint in fingerprints.items()
            if fingerprint
        }
        plant.conf = evolve(plant.conf, ports=ports)
        if any(plant.store.table("breakers").values()):
            now_ms = self._host.clock.now_ms()
            plant.circuits = {name: stored_circuit(plant.store, spec, now_ms) for name, spec in ports.items()}
