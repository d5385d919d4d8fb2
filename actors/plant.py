"""One plant as its actors see it: its conf, its store and its siblings."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random
from typing import Any, Literal, Protocol

from attrs import Factory, define, field, frozen
from thespian.actors import ActorAddress

from .application import Application
from .host.crash_marker import CrashMarker
from .host.poison import PoisonDetector
from .host.shared_rates import SharedRates
from .host.time_slices import TimeSlices
from .model.breaker_rules import Circuit
from .model.calls import Call
from .model.cases import Case
from .model.clock import Clock
from .model.endpoints import Endpoint
from .model.outcomes import Exchange
from .model.policy import DAY_MS, Limits, Policy, between
from .model.secrets import Scrubber
from .model.store import PlantStore
from .model.values import Json
from .model.waits import Wait
from .route import Route

RUNNER = "runner"

Interruption = Literal["", "suspend", "drain", "timeout", "cancel", "exit"]


class RunningCase(Protocol):
    """What those outside the runner may know of a run."""

    case: Case
    waits: dict[Any, Wait]
    suspended_on: list[Wait]

    def interrupt(self, why: Interruption) -> None: ...


@define
class Accepted:
    """A new case that is kept in memory until it is leased, which is usually at its first commit."""

    case: Case
    start: Exchange | None
    """Its parsed input, if that is kept too."""


@frozen
class PortSpec:
    name: str
    actor: type
    settings: object = field(repr=False)
    policy: Policy
    side_effect: bool
    isolated: bool
    facts: Mapping[str, Json]
    """Its `type`, and what its class tells of it."""
    fingerprint: str
    """Changes when any of the port's settings does."""
    endpoint_of: Callable[[Call], Endpoint] | None = field(default=None, eq=False, repr=False)
    """For a port whose host comes from data."""


@frozen
class WebhookSpec:
    route: str
    scheme: str
    secrets: tuple[str, ...] = field(repr=False)


@frozen
class PlantOptions:
    """The keys of a plant file that belong to the runtime."""

    max_concurrent_cases: int = field(default=64, validator=between(1))
    node: str | None = None
    """In a fleet, the node that runs the plant whenever it is up."""
    mode: Literal["live", "shadow"] = "live"
    case_timeout_ms: int = field(default=3_600_000, validator=between(1))
    redrive_within_ms: int = field(default=DAY_MS, validator=between(0))
    retention_ms: int | None = field(default=None, validator=between(0))


@frozen
class PlantConf:
    folder: Path
    limits: Limits
    options: PlantOptions = PlantOptions()
    ports: Mapping[str, PortSpec] = {}
    routes: Mapping[str, Route] = {}
    settings: Mapping[str, Json] = {}
    """What expressions see as `plant`."""
    settings_version: str = ""
    typed_settings: object = None
    scrubber: Scrubber = Scrubber()
    application: Application = Application()
    gone: bool = False
    """The plant has data but is not in the conf."""
    held: str = ""
    """The mistakes in its file. It takes no case and runs none until they are corrected."""
    webhooks: Mapping[str, WebhookSpec] = {}


@define
class Host:
    """What all the plants of one worker share."""

    data: Path
    clock: Clock
    random: Random = Factory(Random)
    announce: Callable[[dict[str, Json]], None] = lambda alert: None
    finished: Callable[["Plant", Case], None] = lambda plant, case: None
    crash_marker: CrashMarker | None = None
    """Set for a while after a worker's death, so that a case which kills its worker can be found."""
    poison: PoisonDetector = Factory(PoisonDetector)
    draining: bool = False
    slices: TimeSlices = Factory(TimeSlices)
    rates: SharedRates = Factory(SharedRates)
    port_processes: object = None
    """What starts the processes of isolated ports. With none, they run in place."""


@define(eq=False)
class Plant:
    """What a plant's actors may all read. Each part that changes has one writer, and is reset when that restarts."""

    id: str
    conf: PlantConf
    store: PlantStore
    host: Host
    paused: bool = False
    addresses: dict[str, ActorAddress] = Factory(dict)
    """The living actors: `runner`, `breaker/<port>` and `port/<port>`. The supervisor keeps it."""
    circuits: dict[str, Circuit] = Factory(dict)
    """Each breaker's present state. Only that breaker writes it."""
    runs: Mapping[str, RunningCase] = Factory(dict)
    """The cases that are running, by id. The runner keeps it."""
    accepted: dict[str, Accepted] = Factory(dict)
    """Some of the cases that are queued and have never run, by id. The runner keeps it."""
    pinned: set[str] = Factory(set)
    """Versions that are known to be in the store."""
    tally: defaultdict[tuple[str, ...], int] = Factory(lambda: defaultdict(int))
    """Counts for metrics, by name and labels."""

    @property
    def streams(self) -> Path:
        return self.host.data / "streams" / self.id

    async def give_way(self) -> None:
        """For long work to call between its parts, so that it fills neither the worker's loop nor its memory."""
        if self.store.is_backed_up:
            await self.store.synced()
        await self.host.slices.take_turn()

    def live_case(self, case_id: str) -> Case | None:
        """The one copy of the case that may be changed and saved."""
        held = self.runs.get(case_id) or self.accepted.get(case_id)
        return held.case if held else self.store.cases.load(case_id)
