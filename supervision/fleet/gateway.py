"""A fleet's gateway. It also keeps in touch with the other nodes, and answers for this one."""

import asyncio
import logging
from datetime import timedelta

from thespian.actors import ActorSystemConventionUpdate

from recloser.actors.envelopes import Refusal
from recloser.actors.mistakes import unknown
from recloser.actors.values import Json, digest, encode
from recloser.supervision.fleet.backend import FleetBackend
from recloser.supervision.fleet.members import BEAT_S, SILENT_BEATS, Directory, Member
from recloser.supervision.fleet.ownership import Claim
from recloser.supervision.fleet.steward import Steward
from recloser.supervision.frames import Gossip, Request, Response, Roster
from recloser.supervision.gateway.actor import Gateway
from recloser.supervision.gateway.backend import Reply
from recloser.supervision.thespian_seams import Endpoint, endpoint_of

log = logging.getLogger("recloser")

CAPABILITY = "Recloser gateway"
ROLL_CALL_S = 1
ALONE_S = 3
"""A leader that has heard nobody for this long takes itself for the whole fleet."""
JOIN_S = 10


class FleetGateway(Gateway):
    backend: FleetBackend

    def born(self) -> None:
        super().born()
        assert self.boot.fleet
        self._me, self._leads = self.boot.fleet.node, self.boot.fleet.convention.leads
        self._endpoint = endpoint_of(self.myAddress)
        self._strangers: set[Endpoint] = set()
        """Gateways that we have heard of, and not from."""
        self._news = asyncio.Event()
        self.updateCapability(CAPABILITY, self._endpoint)
        self.woken(None)

    def woken(self, payload: object) -> None:
        """Asking anew makes Thespian list the convention's members again, with their present capabilities."""
        self.notifyOnSystemRegistrationChanges(False)
        self.notifyOnSystemRegistrationChanges(True)
        self.wakeupAfter(timedelta(seconds=ROLL_CALL_S))

    def notified(self, message: object) -> None:
        if isinstance(message, ActorSystemConventionUpdate) and message.remoteAdded:
            self._strangers |= {tuple(found) for found in [message.remoteCapabilities.get(CAPABILITY)] if found}

    def new_backend(self) -> FleetBackend:
        self._directory = Directory(self.control.store.table("plant"))
        backend = FleetBackend(self, self._me, self._directory)
        self._steward = Steward(
            self, self._me, self._leads, backend, self._directory, self._news.set, self._plant_alert
        )
        return backend

    async def start(self) -> None:
        await super().start()
        self.access.on_change = self._news.set
        self.spawn(self._steward.keep_watch())
        self.spawn(self._keep_counting())
        self.spawn(self._keep_telling())

    def reconfigure(self) -> None:
        super().reconfigure()
        self._steward.stale.set()

    def patience_s(self, peer: Endpoint) -> float | None:
        return None if peer == self.parent or peer in self.backend.workers else BEAT_S * SILENT_BEATS

    def received(self, envelope: object, peer: Endpoint) -> None:
        if type(envelope) is Request:
            self.spawn(self._answer(envelope, peer))
        elif isinstance(envelope, Gossip):
            self._heard(envelope, peer)
        else:
            super().received(envelope, peer)
            if isinstance(envelope, Roster):
                self._steward.stale.set()

    def unreachable(self, peer: Endpoint) -> None:
        super().unreachable(peer)
        for member in self._directory.members.values():
            if member.endpoint == peer:
                member.silent_beats = max(member.silent_beats, SILENT_BEATS)

    # Keeping in touch.

    async def _keep_counting(self) -> None:
        beats = 0
        while True:
            await asyncio.sleep(BEAT_S)
            beats += 1
            for name, member in self._directory.members.items():
                member.silent_beats += 1
                if not member.present:
                    self.backend.lost(member.endpoint)
                if member.silent_beats == 2 * SILENT_BEATS:
                    self._alert("node_away", name, f"node {name} does not answer; its plants wait for it")
            if self._leads and beats * BEAT_S >= ALONE_S:
                self._know_fleet()
            elif not self._directory.members and beats == JOIN_S / BEAT_S:
                self._alert(
                    "not_joined", "fleet", "no other node answers; check --join, the cluster key and the clocks"
                )
            self._news.set()

    async def _keep_telling(self) -> None:
        while await self._news.wait():
            self._news.clear()
            if not self._steward.looked:  # or the others would take our silence on a plant for leave to start it
                continue
            members, version = self._directory.members.values(), self._version()
            others = [member.endpoint for member in members if member.present]
            informed = {member.endpoint for member in members if member.present and member.version == version}
            for peer in ({member.endpoint for member in members} | self._strangers) - {self._endpoint}:
                if not self.is_backed_up(peer):
                    known = None if peer in informed else [self._directory.claims, self.access.records()]
                    self.post(peer, Gossip(self._me, self._leads, self._ready(), others, version, known))
            self._strangers.clear()

    def _version(self) -> bytes:
        tokens = sorted([record["id"], bool(record["revoked_ms"])] for record in self.access.records())
        return self._directory.version() + digest(tokens)

    def _ready(self) -> bool:
        return not self.backend.closing and not any(isinstance(worker, str) for worker in self.backend.workers)

    def _heard(self, gossip: Gossip, peer: Endpoint) -> None:
        known = self._directory.members.get(gossip.node)
        if gossip.node == self._me or (known and known.present and known.endpoint != peer):
            return  # a second node of that name, or a successor whose turn comes when the first falls silent
        member = self._directory.meet(gossip.node, peer, gossip.leads)
        if not member.present:
            log.info("a node is here", extra={"node": gossip.node})
            self._alert("node_away", gossip.node, None)
            self._alert("not_joined", "fleet", None)
            self._news.set()
        member.silent_beats, member.ready, member.version = 0, gossip.ready, gossip.version
        self._strangers |= {(host, port) for host, port in gossip.others}
        if gossip.known:
            claims, tokens = gossip.known
            if any([self._directory.learn(plant_id, Claim(*claim)) for plant_id, claim in claims.items()]):  # noqa: C419
                self._steward.stale.set()
            self.access.merge(tokens)
        if gossip.known or gossip.version == self._version():
            self._know_fleet()

    def _know_fleet(self) -> None:
        if not self._steward.knows_fleet:
            self._steward.knows_fleet = True
            self._steward.stale.set()

    def _alert(self, kind: str, subject: str, message: str | None) -> None:
        alert = {"plant_id": None, "kind": kind, "subject": subject, "message": message}
        self.spawn(self.control.announce(alert, self.conf.registry.alerts))

    def _plant_alert(self, plant_id: str, message: str | None) -> None:
        self._alert("custody", plant_id, message)

    # Answering for this node. The gateway that was asked first has checked the caller's token.

    async def _answer(self, request: Request, peer: Endpoint) -> None:
        reply: Reply
        try:
            if request.plant_id:
                reply = await self.backend.ask_once(self._me, request.plant_id, request.operation, request.arguments)
            else:
                reply = 200, encode(await getattr(self, f"_do_{request.operation}")(**request.arguments))
        except Refusal as refusal:
            reply = refusal.status, encode(refusal.problem)
        self.post(peer, Response(request.id, *reply))

    async def _do_report(self, **arguments: Json) -> Json:
        return await self.backend.own_report(**arguments)

    async def _do_alerts(self) -> Json:
        return list(self.control.alerts.values())

    async def _do_audit(self, plants: list[str] | None, limit: int) -> Json:
        return self.control.audited(plants, limit)

    async def _do_restart(self, name: str) -> Json:
        return await self.restart(name)

    async def _do_move(self, plant_id: str, to: str) -> Json:
        return await self._steward.move(plant_id, to)

    def nodes(self) -> list[dict[str, Json]]:
        me = Member(self._endpoint, self._leads, 0, self._ready())
        plants: dict[str, list[str]] = {}
        for plant_id, claim in sorted(self._directory.claims.items()):
            plants.setdefault(claim.node, []).append(plant_id)
        return [
            {
                "node": name,
                "state": "away" if not member.present else "up" if member.ready else "degraded",
                "leader": member.leads,
                "host": member.endpoint[0],
                "self": member is me,
                "plants": plants.get(name, []),
            }
            for name, member in sorted({**self._directory.members, self._me: me}.items())
        ]

    async def move(self, plant_id: str, to: str) -> dict[str, Json]:
        if to not in (names := {*self._directory.members, self._me}):
            raise Refusal(404, "unknown_node", unknown("node", to, names))
        await self.backend.value(plant_id, "summary")
        if (owner := self._directory.claims[plant_id].node) == to:
            return {"plant_id": plant_id, "node": to, "before": to, "records": 0}
        if not self.backend.reaches(to):
            raise Refusal(503, "node_away", f"node {to} is away")
        moved: dict[str, Json] = (
            await self.backend.ask_gateway(owner, "move", plant_id=plant_id, to=to)
            if owner != self._me
            else await self._do_move(plant_id, to)
        )
        return moved
