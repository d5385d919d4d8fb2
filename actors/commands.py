"""What can be asked of a node, and how it answers.

A command's base class says who carries it out. Between processes it travels as its name and its fields, so each field
is a plain value. The gateway sends a command again if its worker dies, so each must be safe to repeat.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal, TypeVar

from attrs import field, frozen

from .model.errors import Refusal, RefusalKind
from .model.values import Json

C = TypeVar("C", bound="type[Command]")

ReplyKind = Literal["done", "pending"] | RefusalKind
"""`pending` is for a case that was accepted and has not ended."""
COMMANDS: "dict[str, type[Command]]" = {}


@frozen
class Command:
    operation: ClassVar[str]

    def fields(self) -> dict[str, Json]:
        return {known.name: getattr(self, known.name) for known in self.__attrs_attrs__}


@frozen
class Ask:
    """A command on its way to an actor. `reply` is called once."""

    command: Command
    reply: Callable[[ReplyKind, Json], None]

    def refuse(self, refusal: Refusal) -> None:
        self.reply(refusal.kind, refusal.problem)


def command(operation: str) -> Callable[[C], C]:
    def register(kind: C) -> C:
        COMMANDS[operation] = kind
        kind.operation = operation
        return kind

    return register


def unpack(operation: str, fields: Mapping[str, Json]) -> Command:
    return COMMANDS[operation](**fields)


@frozen
class RunnerCommand(Command):
    """Changes a plant's cases. See `scheduler.operations`."""


@command("submit")
@frozen
class Submit(RunnerCommand):
    route: str
    items: Sequence[Sequence[Json]]
    """Each holds the fields of an `intake.Item`."""
    headers: dict[str, str]
    wait_s: float = 0
    batch: bool = False


@command("await_cases")
@frozen
class AwaitCases(RunnerCommand):
    case_ids: Sequence[str]
    wait_s: float = 0
    batch: bool = False


@command("signal")
@frozen
class Signal(RunnerCommand):
    """To the case with this id, or else to the one that has `intake_key` in `route`."""

    name: str
    data: bytes
    key: str | None = None
    case_id: str = ""
    route: str = ""
    intake_key: str = ""


@command("cancel")
@frozen
class Cancel(RunnerCommand):
    case_id: str
    force: bool = False
    skip_undo: bool = False
    """No `undo` and no `finally` runs."""


@command("redrive")
@frozen
class Redrive(RunnerCommand):
    case_id: str
    force: bool = False
    rest: bool = False
    """Leave the branches in which a catch has committed something, and try the others."""


@command("resolve")
@frozen
class Resolve(RunnerCommand):
    case_id: str
    verdict: Literal["sent", "refused"]
    step: str | None = None


@command("pause")
@frozen
class Pause(RunnerCommand):
    paused: bool


@command("release")
@frozen
class ReleaseCallers(RunnerCommand):
    """At shutdown: whoever waits for a case is told where it stands."""


@frozen
class PlantQuery(Command):
    """Reads one plant, through its runner. See `views.queries`."""


@command("cases")
@frozen
class ListCases(PlantQuery):
    state: str | None = None
    reason: str | None = None
    route: str | None = None
    cursor: str | None = None
    limit: int = 100
    outage: bool | None = False
    key: str | None = None
    """An intake key."""
    since: str | None = None
    until: str | None = None
    """Both are ISO 8601 times."""


@command("full_id")
@frozen
class GetFullId(PlantQuery):
    short_id: str


@command("bodies")
@frozen
class GetBodies(PlantQuery):
    case_id: str


@command("journal")
@frozen
class GetJournal(PlantQuery):
    case_id: str


@command("recording")
@frozen
class GetRecording(PlantQuery):
    case_id: str


@command("breakers")
@frozen
class ListBreakers(PlantQuery):
    pass


@command("alerts")
@frozen
class ListAlerts(PlantQuery):
    pass


@command("summary")
@frozen
class GetSummary(PlantQuery):
    pass


@command("application")
@frozen
class ReadApplication(PlantQuery):
    path: str
    values: dict[str, Json]


@frozen
class BreakerCommand(Command):
    """Goes to the breaker of one port. See `breaker`."""

    port: str


@command("breaker_open")
@frozen
class OpenBreaker(BreakerCommand):
    pass


@command("breaker_reset")
@frozen
class ResetBreaker(BreakerCommand):
    pass


@frozen
class SupervisorCommand(Command):
    """Goes to a plant's supervisor. See `supervision.plant_supervisor`."""


@command("tree")
@frozen
class ListActors(SupervisorCommand):
    pass


@command("restart")
@frozen
class RestartActor(SupervisorCommand):
    child: str
    """Empty for the supervisor itself."""


@frozen(kw_only=True)
class WorkerQuery(Command):
    """Is put to all of a worker's plants, or those in `plants`. See `views.across_plants`."""

    plants: Sequence[str] | None = None


@command("newest_cases")
@frozen
class NewestCases(WorkerQuery):
    filters: dict[str, Json]
    """The fields of a `ListCases`."""


@command("summaries")
@frozen
class Summaries(WorkerQuery):
    pass


@command("all_breakers")
@frozen
class AllBreakers(WorkerQuery):
    pass


@command("all_alerts")
@frozen
class AllAlerts(WorkerQuery):
    pass


@command("dismiss_alerts")
@frozen
class DismissAlerts(WorkerQuery):
    kind: str | None


@command("find_case")
@frozen
class FindCase(WorkerQuery):
    case_id: str


@command("overview")
@frozen
class Overview(WorkerQuery):
    with_tally: bool = False


@command("minutes")
@frozen
class Minutes(WorkerQuery):
    pass


@command("unleased")
@frozen
class Unleased(WorkerQuery):
    pass


@command("all_actors")
@frozen
class AllActors(WorkerQuery):
    pass


@frozen
class WorkerCommand(Command):
    """The worker process itself carries it out. See `supervision.worker`."""


@command("shards_down")
@frozen
class ShardsDown(WorkerCommand):
    pass


@command("prune")
@frozen
class Prune(WorkerCommand):
    older_than_ms: int | None


@command("store_plant")
@frozen
class StorePlant(WorkerCommand):
    settings: bytes | None = field(repr=False)
    """JSON text, or None to remove the plant."""


@frozen
class NodeCommand(Command):
    """Goes to the node supervisor. See `supervision.node_supervisor`."""


@command("processes")
@frozen
class ListProcesses(NodeCommand):
    pass


@command("restart_process")
@frozen
class RestartProcess(NodeCommand):
    name: str


@command("reload")
@frozen
class Reload(NodeCommand):
    pass


@frozen
class GatewayCommand(Command):
    """Goes to the gateway of another node of the fleet."""


@command("node_report")
@frozen
class NodeReport(GatewayCommand):
    query: str
    """The operation of a `WorkerQuery`, for each of the node's workers."""
    query_fields: dict[str, Json]
    with_processes: bool


@command("node_alerts")
@frozen
class ListNodeAlerts(GatewayCommand):
    pass


@command("dismiss_node_alerts")
@frozen
class DismissNodeAlerts(GatewayCommand):
    kind: str | None


@frozen
class ControlCommand(Command):
    """Goes to the node's first gateway from one of its others. See `supervision.gateway.first`."""


@command("access_and_plants")
@frozen
class GetAccessAndPlants(ControlCommand):
    pass


@command("save_token")
@frozen
class SaveToken(ControlCommand):
    record: dict[str, Json] = field(repr=False)


@command("note_in_audit")
@frozen
class NoteInAudit(ControlCommand):
    entry_id: str
    entry: bytes
    """As the store packs it, which keeps long numbers."""


@command("audit")
@frozen
class ListAudit(ControlCommand):
    plants: list[str] | None
    limit: int
