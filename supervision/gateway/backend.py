"""A gateway's line to the workers, the other gateways and the node supervisor."""

import asyncio
import itertools
import random

from recloser.actors.commands import Command, ListProcesses, NodeCommand, NodeReport, ReplyKind, WorkerQuery
from recloser.actors.model.errors import Refusal
from recloser.actors.model.refusals import restarting
from recloser.actors.model.values import Json, decode, encode

from ..transport.frames import Request, Response, Roster
from ..transport.process import LoopProcess
from ..transport.thespian_internals import Endpoint

PATIENCE_S = 10
"""How long a request waits for a worker or a runner that is restarting."""
REACHED_S = 1
"""A try that took this long had reached its plant, so the patience starts again."""

Reply = tuple[ReplyKind, bytes]
Report = dict[str, list[Json]]
"""One node's `answers`, one for each worker, and its `processes`."""
RESTARTING: Reply = "unavailable", encode(restarting().problem)


class Backend:
    def __init__(self, process: LoopProcess) -> None:
        self._process = process
        self._ids = itertools.count(random.getrandbits(48))
        self._asked: dict[int, tuple[Endpoint, asyncio.Future[Reply]]] = {}
        self.workers: list[Endpoint | str] = ["restarting"] * process.boot.workers
        """Each worker's endpoint, or its state when it has none."""
        self.gateways: list[Endpoint | str] = ["restarting"] * process.boot.gateways
        self.closing = False

    def set_roster(self, roster: Roster) -> None:
        before = {*self.workers, *self.gateways}
        self.workers = _endpoints(roster.workers)
        self.gateways = _endpoints(roster.gateways)
        for gone in before.difference(self.workers, self.gateways):
            if not isinstance(gone, str):
                self._process.forget(gone)
                self.lost(gone)

    def lost(self, peer: Endpoint) -> None:
        for request_id in [request_id for request_id, (asked, _) in self._asked.items() if asked == peer]:
            self.answered(Response(request_id, *RESTARTING))

    def answered(self, response: Response) -> None:
        if (asked := self._asked.pop(response.id, None)) and not asked[1].done():
            asked[1].set_result((response.kind, response.body))

    async def ask(self, plant_id: str, command: Command) -> Reply:
        """Asks again if the plant cannot be reached, for as long as `_try_once` says."""
        loop = self._process.loop
        fields = command.fields()
        sent_s = began_s = loop.time()
        wait_s = fields.get("wait_s")
        unreachable_since_s = None
        while True:
            reply, patience_s = await self._try_once(plant_id, command.operation, fields)
            if not patience_s:
                return reply
            if unreachable_since_s is None or loop.time() - sent_s > REACHED_S:
                unreachable_since_s = loop.time()
            if self.closing or loop.time() - unreachable_since_s > patience_s:
                return reply
            await asyncio.sleep(0.01)
            sent_s = loop.time()
            if wait_s:
                fields = fields | {"wait_s": max(0.001, began_s + wait_s - sent_s)}

    async def _try_once(self, plant_id: str, operation: str, fields: dict[str, Json]) -> tuple[Reply, float]:
        """The reply, and for how many seconds it is worth asking again."""
        worker = self.workers[self._process.boot.worker_of(plant_id)]
        if isinstance(worker, str):
            return RESTARTING, 0 if worker == "held_down" else PATIENCE_S
        reply = await self.request(worker, plant_id, operation, fields)
        return reply, PATIENCE_S if reply == RESTARTING else 0

    async def value(self, plant_id: str, command: Command) -> Json:
        return value_of(await self.ask(plant_id, command))

    async def ask_node(self, command: NodeCommand) -> Json:
        return value_of(await self.request(self._process.parent, "", command.operation, command.fields()))

    async def ask_workers(self, command: Command, patience_s: float = 2) -> list[Json]:
        """Each worker's answer. None from one that is down or slow, so that a frozen worker hides nothing else."""
        running = [worker for worker in self.workers if not isinstance(worker, str)]
        asked = {worker: self.request(worker, "", command.operation, command.fields()) for worker in running}
        if asked:
            await asyncio.wait(asked.values(), timeout=patience_s)
        replies = {worker: reply.result() for worker, reply in asked.items() if reply.done()}
        answers = {worker: decode(body) for worker, (kind, body) in replies.items() if kind == "done"}
        return [None if isinstance(worker, str) else answers.get(worker) for worker in self.workers]

    async def own_report(self, query: Command, *, with_processes: bool = False) -> Report:
        answers = await self.ask_workers(query)
        return {"answers": answers, "processes": await self.ask_node(ListProcesses()) if with_processes else []}

    async def reports(self, query: WorkerQuery, *, with_processes: bool = False) -> list[Report]:
        """This node's report, then those of the other nodes of its fleet that answer."""
        own, others = await asyncio.gather(
            self.own_report(query, with_processes=with_processes),
            self.ask_others(NodeReport(query.operation, query.fields(), with_processes)),
        )
        for node, report in others.items():
            for row in report["processes"]:
                row["path"] = f"{node}@{row['path']}"
        return [own, *others.values()]

    async def ask_all(self, query: WorkerQuery) -> list[Json]:
        """As `ask_workers`, across the fleet."""
        return [answer for report in await self.reports(query) for answer in report["answers"]]

    async def ask_others(self, command: Command) -> dict[str, Json]:
        """The answer of each other node's gateway that gives one in time."""
        return {}

    async def ask_gateway(self, node: str, command: Command) -> Json:
        raise alone()

    def is_elsewhere(self, plant_id: str) -> bool:
        """Whether another node owns the plant."""
        return False

    def require_owners(self, plants: list[str] | None) -> None:
        """Refuses if the fleet is out of reach, or one of these plants (with None, any) is between two owners."""

    def request(self, peer: Endpoint, plant_id: str, operation: str, arguments: Json) -> "asyncio.Future[Reply]":
        request_id = next(self._ids)
        reply = self._process.loop.create_future()
        self._asked[request_id] = peer, reply
        self._process.in_hand = len(self._asked)
        self._process.post(peer, Request(request_id, plant_id, operation, arguments))
        return reply


def _endpoints(listed: list[Json]) -> list[Endpoint | str]:
    return [entry if isinstance(entry, str) else (entry[0], entry[1]) for entry in listed]


def alone() -> Refusal:
    return Refusal("not_found", "unknown_node", "this node is not part of a fleet; `serve --fleet` makes it one")


def value_of(reply: Reply) -> Json:
    value = decode(reply[1])
    if reply[0] not in ("done", "pending"):
        raise Refusal(**value)
    return value
