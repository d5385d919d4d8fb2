"""The services that the routes call. They misbehave on demand, and note each promise that they see broken."""

import asyncio
import json
from collections import defaultdict
from functools import partial
from itertools import count
from typing import NamedTuple

from attrs import Factory, define

from recloser import non_retryable, ok, retryable
from tests.simulation.routes import EFFECTS, LOOKUPS

LOOKUP_MOODS = ("up", "down", "refusing", "flaky", "slow", "busy")
EFFECT_MOODS = ("up", "down", "refusing", "forbidden", "forgetful", "slow")
DOWN = retryable("http_503", status=503, maybe_done=False)


def identity(request):
    """What a side effect is for, whatever its key and its data."""
    return request.get("invoice") or (request["step"], tuple(request["at"]), *request.get("recipient", ()))


def as_received(request, port):
    """A `recipient_list` sends one body to several ports, and each is a side effect of its own."""
    return request | {"recipient": [port]} if "recipient" in request else request


class Stamp(NamedTuple):
    tick: int
    time_s: float


@define
class Effect:
    """All that a receiver knows of one side effect."""

    key: str
    request: dict
    first_seen: int
    accepted_at: int = 0
    may_be_resent: bool = False
    cases: set = Factory(set)


class World:
    def __init__(self, random, depths, seen):
        self._random = random
        self.seen = seen
        self.depths = depths
        self._ticks = count(1)
        self.moods = dict.fromkeys(LOOKUPS + EFFECTS, "up")
        self.is_calm = False
        self.deploys = 0
        self.broken = []
        self.effects = {}
        self.lost_to_restore = {}
        """What was first seen after the backup that has been restored. Its body may be built afresh."""
        self.by_key = {}
        self.fenced = set()
        self.finallies = set()
        self.sagas_ended = set()
        self.undone = set()
        self.redriven = set()
        self.forced = set()
        self.in_shadow = set()
        self.is_shadowed = lambda case_id: False
        self.plant_is_removed = False
        self.last_called_s = {}
        """When each case last called a port."""
        self._fallbacks = defaultdict(set)
        self._invalidations = defaultdict(list)
        """For each cache key, pairs of ticks: one before an invalidation, and one at which it was on disk."""

    def now(self):
        return next(self._ticks)

    def stamp(self):
        return Stamp(self.now(), asyncio.get_running_loop().time())

    def expect(self, condition, what):
        if not condition:
            self.broken.append(what)

    def ports(self):
        return {name: partial(self._answer, name) for name in self.moods}

    async def _answer(self, port, call):
        self.last_called_s[call.case_id] = asyncio.get_running_loop().time()
        self.expect(not self.plant_is_removed, f"a plant that was removed called {port}: {call.body}")
        return await (self._look_up if port in LOOKUPS else self._receive)(port, call)

    async def _pause(self, mood):
        if delay_s := self._random.choice([0.2, 1.5, 6] if mood == "slow" else [0, 0, 0.004, 0.03]):
            await asyncio.sleep(delay_s)

    async def _look_up(self, port, call):
        random, mood = self._random, self.moods[port]
        await self._pause(mood)
        if mood == "down" or (mood == "flaky" and random.random() < 0.5):
            return DOWN
        if mood == "busy" and random.random() < 0.5:
            return retryable("http_429", status=429, retry_after_ms=2000, maybe_done=False)
        if not self.is_calm and random.random() < (0.6 if mood == "refusing" else 0.04):
            return non_retryable("http_422", status=422)
        items = random.sample("pqrs", random.choice([0, 2, 2, 3]))
        bad = not self.is_calm and random.random() < 0.3
        return ok({"asked": call.body, "data": self.now(), "items": items, "bad": bad})

    async def _receive(self, port, call):
        random, mood = self._random, self.moods[port]
        if mood == "down":
            return DOWN
        request = as_received(call.body, port)
        effect = self._note_arrival(request, call)
        if mood == "forbidden":
            return non_retryable("http_403", status=403)
        if effect.key in self.fenced or (not self.is_calm and random.random() < (0.6 if mood == "refusing" else 0.04)):
            return non_retryable("http_422", status=422, body=request)
        self._accept(effect)
        effect.may_be_resent = True  # until the reply is on its way
        await self._pause(mood)
        if mood == "forgetful" and random.random() < 0.7:
            return retryable("http_502", status=502)
        effect.may_be_resent = False
        return ok({"receipt": request})

    def _note_arrival(self, request, call):
        key = call.idempotency_key
        name = identity(request)
        effect = self.effects.setdefault(name, Effect(key, request, self.now()))
        effect.cases.add(call.case_id)
        earlier = self.lost_to_restore.get(name)
        # An item's or a recipient's place in its list may have changed.
        is_stable = isinstance(name, str) or (len(request["at"]) == 1 and "recipient" not in request)
        self.expect(effect.key == key, f"a second key: {request} went under {effect.key} and {key}")
        self.expect(not (earlier and is_stable) or earlier.key == key, f"a second key after a restore: {request}")
        self.expect(self.by_key.setdefault(key, effect).request == request, f"a second body under {key}: {request}")
        self.expect(not effect.accepted_at or effect.may_be_resent, f"sent again after its success: {request}")
        self.expect(request.get("at", [""])[0] not in self.in_shadow, f"sent for a shadowed input: {request}")
        return effect

    def _accept(self, effect):
        if effect.accepted_at:
            return
        effect.accepted_at = self.now()
        if "invalidated" in effect.request:
            key, began = effect.request["invalidated"]
            self._invalidations[key].append((Stamp(*began).tick, effect.accepted_at))
        if done := effect.request.get("undoes"):
            self.expect(self.was_accepted(done), f"undone, and never done: {done}")
            self.undone.add(identity(done))
        at = tuple(effect.request.get("at", ()))
        for kind, _, number in (label.partition(" ") for label in effect.request.get("within", ())):
            if kind == "fallback":
                self._fallbacks[number].add(at)
            elif kind == "try" and at[0] not in self.forced:
                undone = [other for other in self._fallbacks[number] if self.same_pass(number, at, other)]
                self.expect(not undone, f"sent after its fallback had acted: {effect.request}")

    def same_pass(self, number, at, other):
        """Whether two places lie within the same run of the segment with this number."""
        return at[: self.depths[int(number)]] == other[: self.depths[int(number)]]

    def was_accepted(self, request):
        effect = self.effects.get(identity(request))
        return bool(effect and effect.accepted_at and effect.request == request)

    def has_accepted(self, name):
        return name in self.effects and bool(self.effects[name].accepted_at)

    def key_was_accepted(self, key):
        return key in self.by_key and bool(self.by_key[key].accepted_at)

    def told_sent(self, case_id, request, reply):
        if not self.is_shadowed(case_id):
            self.expect(self.was_accepted(request), f"taken as sent, and never received: {request}")
            self.expect(reply in (None, {"receipt": request}), f"{request} got another's reply: {reply}")

    def told_refused(self, name, error):
        if error["port"] in EFFECTS and error["body"] and name not in self.redriven and "invoice" not in error["body"]:
            self.expect(not self.was_accepted(error["body"]), f"taken as refused, and received: {json.dumps(error)}")

    def told_cached(self, key, entry, asked, max_age_s):
        """`entry` is what an `on_miss` gave, and `asked` a stamp from before the cache was read."""
        self.expect(entry["key"] == key, f"asked the cache for {key}, and got {entry}")
        age_s = asked.time_s - Stamp(*entry["stored"]).time_s
        self.expect(age_s <= max_age_s + 0.002, f"the cache served an entry that was {age_s} s old: {entry}")
        for began, on_disk in self._invalidations[key]:
            if on_disk < asked.tick:
                self.expect(entry["fetched"] > began, f"the cache served what was invalidated: {entry}")
                self.seen["reads after an invalidation"] += 1

    def replies_may_be_lost(self):
        for effect in self.effects.values():
            effect.may_be_resent = True

    def restored(self, backup_at):
        """Receivers keep what they got, but the node has forgotten whatever it did after the backup."""
        self.replies_may_be_lost()
        for name, effect in list(self.effects.items()):
            if effect.first_seen > backup_at:
                self.lost_to_restore[name] = self.effects.pop(name)
                del self.by_key[effect.key]
            elif effect.accepted_at > backup_at:
                effect.accepted_at = 0
        self._fallbacks.clear()
        self._invalidations.clear()
        self.undone.clear()
