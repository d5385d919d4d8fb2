"""Random routes that say what they are doing, so that a receiver can judge them with no model of the runtime.

`vars.at` names the input and the items that a step works for, and `vars.data` is the last thing looked up, which is
never the same twice. Every request carries both. `vars.trace` gathers what the route believes that it has done.
"""

from itertools import count

LOOKUPS = ("a", "b")
EFFECTS = ("pay", "ship")
STATE_KEYS = ("x", "y")
SIGNALS = ("go", "ok")
CACHE_KEYS = ("price", "stock")
TICK_S = 5
STEPS = "tests.simulation.steps"


def literal(value):
    return f"'{value}'"


def note(*claim):
    return {"set_var": {"trace": ["vars.trace", {"claim": list(claim)}]}}


class Generator:
    def __init__(self, random):
        self._random = random
        self._ids = count(1)
        self.routes = {}
        self.depths = {}
        """For each segment, how long `vars.at` is there."""
        self.focus = random.choice([None] * 6 + ["shared keys", "unwinding"])
        """What a cancel meets too seldom by chance."""
        self.stops = not self.focus and random.random() < 0.4
        self.timeouts = not self.focus and random.random() < 0.25
        self.waits = self.focus == "unwinding" or random.random() < 0.45
        self.caches = random.random() < 0.25
        self.runs_every_tick = False

    def all_routes(self):
        start = {"set_var": {"at": ["body"], "data": 0, "bad": False, "trace": []}}
        on_outage = self._random.choice(["wait", "wait", "fail"])
        steps = [start, *self._some(2, 4, 2, ()), {"set_body": "vars.trace"}]
        self.routes["main"] = {"on_outage": on_outage, "steps": steps}
        if self._random.random() < 0.2:
            self.routes["main"]["serial_key"] = "'one'"
        return self.routes

    def scheduled_route(self):
        """One history in five has a route that runs every few seconds."""
        random = self._random
        if random.random() < 0.8:
            return {}
        schedule = {"catch_up": random.choice(["all", "all", "latest", "none"])}
        schedule["overlap"] = random.choice(["allow", "allow", "skip"])
        self.runs_every_tick = schedule == {"catch_up": "all", "overlap": "allow"}
        start = {"set_var": {"at": ["body.scheduled_at"], "data": 0, "trace": []}}
        steps = [{"process": f"{STEPS}:ticked"}, start, *self._effect(next(self._ids), ()), {"set_body": "vars.trace"}]
        self.routes["tick"] = {"schedule": {"cron": f"*/{TICK_S} * * * * *", **schedule}, "steps": steps}
        return {"tick": self.routes["tick"]}

    def _some(self, least, most, depth, within):
        """`within` holds a label for each try, fallback, finally, split and cache miss around the steps."""
        return [{"steps": self._step(depth, within)} for _ in range(self._random.randint(least, most))]

    def _step(self, depth, within):
        random = self._random
        if depth and random.random() < 0.5:
            segments = [self._split, self._split, self._try, self._try, self._multicast, self._failover]
            if "miss" not in within:
                segments += [self._streaming_split, self._compensating_split]
            if self.waits:
                segments += [self._loop] * 2 + [self._saga] * 4 * ("miss" not in within)
            if self.focus == "unwinding":
                segments += [self._try] * 8
            kind = random.choice(segments)
            own = next(self._ids)
            self.depths[own] = 1 + within.count("split")
            return (self._cache if random.random() < 0.08 else kind)(own, depth - 1, within)
        kinds = {self._lookup: 6, self._end: 4 if self.stops else 1}
        if self.caches:
            kinds |= {self._cached_lookup: 10, self._peek: 5}
        if "miss" not in within:
            kinds |= {self._effect: 6, self._keyed_effect: 2, self._count: 2, self._enqueue: 1, self._recipients: 2}
            if self.focus == "shared keys":
                kinds[self._keyed_effect] = 30
            if self.caches:
                kinds[self._invalidate] = 6
            if self.waits:
                kinds |= {self._sleep: 2, self._signal: 2, self._child: 2, self._add: 1}
            if self.focus == "unwinding":
                kinds[self._signal] = 10
            if any(label.startswith("saga") for label in within):
                kinds[self._undoable] = 20
        return random.choices(list(kinds), list(kinds.values()))[0](next(self._ids), within)

    def _request(self, own, within):
        return {"step": own, "at": "vars.at", "data": "vars.data", "within": [literal(label) for label in within]}

    def _lookup(self, own, within):
        call = {"to": {"port": self._random.choice(LOOKUPS), "body": "vars.asked"}}
        asked = {"set_var": {"asked": self._request(own, within)}}
        return [asked, call, {"process": f"{STEPS}:looked_up"}]

    def _effect(self, own, within):
        call = {"to": {"port": self._random.choice(EFFECTS), "body": "vars.asked"}}
        asked = {"set_var": {"asked": self._request(own, within)}}
        return [asked, call, {"process": f"{STEPS}:sent"}, note("'sent'", "vars.asked")]

    def _keyed_effect(self, own, within):
        """Its key is the item's name, which other inputs have too."""
        call = {"to": {"port": "pay", "body": "vars.asked", "key": "vars.asked.invoice"}}
        asked = {"set_var": {"asked": {"invoice": "vars.at[1] || 'whole'"}}}
        return [asked, call, {"process": f"{STEPS}:sent"}, note("'sent'", "vars.asked")]

    def _recipients(self, own, within):
        needs_all = self._random.random() < 0.5
        keys = self._fan_keys() | {"min_success": "all" if needs_all else 1}
        request = self._request(own, within) | {"recipient": []}
        return [
            *self._lookup(next(self._ids), within),
            {"process": f"{STEPS}:address"},
            {"set_var": {"asked": request, "needs_all": needs_all}},
            {"set_body": "vars.asked"},
            {"recipient_list": {"expression": "vars.recipients", "allow": [*EFFECTS, "a"], **keys}},
            {"process": f"{STEPS}:sent_to_recipients"},
        ]

    def _cached_lookup(self, own, within):
        """Other steps and other inputs share its key. The entry says when it was fetched and stored."""
        key, ttl_ms = literal(self._random.choice(CACHE_KEYS)), self._random.choice([50, 60_000, 60_000])
        entry = {"key": key, "fetched": "vars.data", "stored": "vars.stamp"}
        on_miss = [*self._lookup(own, (*within, "miss")), {"process": f"{STEPS}:stamp"}, {"set_body": entry}]
        cache = {"cache": {"key": key, "ttl_ms": ttl_ms, "on_miss": on_miss}}
        return self._from_cache(cache, key, ttl_ms, "cached look-ups")

    def _peek(self, own, within):
        key, max_age_ms = literal(self._random.choice(CACHE_KEYS)), self._random.choice([1000, 600_000])
        peek = {"cache_peek_stale": {"key": key, "max_age_ms": max_age_ms}}
        steps = self._from_cache(peek, key, max_age_ms, "stale entries")
        return [{"do_try": {"steps": steps, "catch": [{"codes": ["cache_miss"], "steps": [], "propagate": False}]}}]

    def _from_cache(self, step, key, max_age_ms, kind):
        wanted = {"set_var": {"wanted": [key, max_age_ms, literal(kind)]}}
        return [wanted, {"process": f"{STEPS}:stamp"}, step, {"process": f"{STEPS}:from_cache"}]

    def _invalidate(self, own, within):
        """The side effect after it tells a receiver that the invalidation is on disk."""
        key = literal(self._random.choice(CACHE_KEYS))
        effect = self._effect(own, within)
        effect[0]["set_var"]["asked"]["invalidated"] = [key, "vars.stamp"]
        return [{"process": f"{STEPS}:stamp"}, {"cache_invalidate": key}, *effect]

    def _count(self, own, within):
        key, entry = literal(self._random.choice(STATE_KEYS)), f"to_string([`{own}`, vars.at])"
        between = self._lookup(next(self._ids), within) if self._random.random() < 0.3 else []
        put = {"state_put": {"key": key, "value": f"[vars.read || `[]`, [{entry}]][]"}}
        return [{"state_get": key, "into": "read"}, *between, put, note("'counted'", key, entry)]

    def _enqueue(self, own, within):
        start = {"set_var": {"at": "body.at", "data": "body.data", "bad": False, "trace": []}}
        effect = self._effect(next(self._ids), ("child",))
        self.routes[name := f"child{own}"] = {"steps": [start, *effect, {"set_body": "vars.trace"}]}
        queue = {"enqueue": {"route": name, "body": {"at": "vars.at", "data": "vars.data"}}}
        return [queue, note("'queued'", "body.case_id")]

    def _child(self, own, within):
        queue = self._enqueue(own, within)[0]
        queue["enqueue"]["wait"] = True
        self.routes[f"child{own}"]["steps"][1:1] = self._random.choice(
            [[], self._sleep(own, ()), self._lookup(own, ())]
        )
        return [queue, {"set_var": {"trace": ["vars.trace", "body"]}}]

    def _sleep(self, own, within):
        length_ms = self._random.choice([5, 400, 5000])
        start = {"set_var": {"fell_asleep": "case.now", "sleep_ms": length_ms}}
        return [start, {"sleep": f"{length_ms}ms"}, {"process": f"{STEPS}:woke"}]

    def _signal(self, own, within):
        keys = self._random.choice([{}, {"within": "3s"}])
        return [{"wait": {"signal": self._random.choice(SIGNALS), **keys}}, note("'signal'", "body")]

    def _add(self, own, within):
        return [{"state_add": {"key": "'total'", "by": 1}}, note("'added'", "body")]

    def _undoable(self, own, within):
        asked, call, *rest = self._effect(own, within)
        saga = [label for label in within if label.startswith("saga")][-1].replace("saga", "fallback")
        undo = self._effect(next(self._ids), (saga,))[:3]
        undo[0]["set_var"]["asked"]["undoes"] = "vars.asked"
        asked["set_var"]["asked"]["undoable"] = True
        return [asked, call | {"undo": undo}, *rest]

    def _saga(self, own, depth, within):
        steps = self._some(2, 4, depth, (*within, f"saga {own}", f"try {own}"))
        return [{"saga": {"steps": [*steps, {"set_var": {"saga": own}}, {"process": f"{STEPS}:saga_ends"}]}}]

    def _loop(self, own, depth, within):
        """A round counts as an item, since its side effects are its own."""
        random = self._random
        enter = {"set_var": {"at": f"[vars.at{own}, [join('', ['round', to_string(case.index)])]][]"}}
        keys = random.choice([{}, {"every": "700ms"}])
        if self.timeouts:
            keys |= random.choice([{"within": "2s"}, {"max": 2}])
        steps = [enter, *self._some(1, 2, depth, (*within, "split"))]
        loop = {"loop": {"steps": steps, "until": f"case.index >= `{random.randint(1, 2)}`", **keys}}
        return [{"set_var": {f"at{own}": "vars.at"}}, loop, {"set_var": {"at": f"vars.at{own}"}}]

    def _end(self, own, within):
        end = {"stop": "enough"} if self.stops and self._random.random() < 0.5 else {"fail": "on_purpose"}
        return [{"choice": [{"when": "vars.bad", "steps": [end]}]}]

    def _fan_keys(self):
        random = self._random
        keys = {"aggregation": "collect_all", "parallel": random.random() < 0.6}
        if keys["parallel"] and random.random() < 0.3:
            keys["parallel_limit"] = 2
        if random.random() < 0.15:
            keys["stop_on_exception"] = True
        if random.random() < 0.2:
            keys["min_success"] = 1
        if self.timeouts and random.random() < 0.4:
            keys["timeout_ms"] = random.choice([300, 2500])
        return keys

    def _branch(self, depth, within, first=()):
        return [{"set_var": {"trace": []}}, *first, *self._some(1, 2, depth, within), {"set_body": "vars.trace"}]

    def _split(self, own, depth, within, first=()):
        listed = [*self._lookup(next(self._ids), within), {"process": f"{STEPS}:arrange"}]
        enter = [{"set_var": {"at": "[vars.at, [body]][]"}}, note("'item'", own, "vars.at"), *first]
        keys = self._fan_keys()
        split = {"split": {"expression": "vars.items", "steps": self._branch(depth, (*within, "split"), enter), **keys}}
        whole = [] if "min_success" in keys else [note("'all'", own, "vars.at", "vars.items")]
        return [*listed, {"set_body": []}, split, {"set_var": {"trace": ["vars.trace", "body"]}}, *whole]

    def _compensating_split(self, own, depth, within):
        """An item may fail before a catch or within it, so that a redrive of the `rest` has both kinds to meet."""
        inside, attempt = (*within, "split"), next(self._ids)
        self.depths[attempt] = 1 + inside.count("split")
        tried = (*inside, f"try {attempt}")
        steps = [*self._unlucky(tried), *self._effect(next(self._ids), tried)]
        catch = {"steps": self._effect(next(self._ids), (*inside, f"fallback {attempt}")), "propagate": True}
        return self._split(own, 0, within, [*self._unlucky(inside), {"do_try": {"steps": steps, "catch": [catch]}}])

    def _unlucky(self, within):
        return [*self._lookup(next(self._ids), within), {"process": f"{STEPS}:fail_if_bad"}]

    def _streaming_split(self, own, depth, within):
        """It gives only counts, so each item ends with a side effect that the receiver can count."""
        listed = [*self._lookup(next(self._ids), within), {"process": f"{STEPS}:arrange"}]
        inside = (*within, "split")
        enter = {"set_var": {"at": "[vars.at, [body]][]"}}
        steps = [enter, *self._some(0, 1, depth, inside), *self._effect(own, inside)]
        keys = {name: value for name, value in self._fan_keys().items() if name != "aggregation"}
        split = {"streaming_split": {"format": "lines", "steps": steps, **keys}}
        text = {"set_body": 'join(`"\\n"`, vars.items)'}
        return [*listed, text, split, note("'streamed'", own, "vars.at", "vars.items", "body")]

    def _multicast(self, own, depth, within):
        branches = [{"steps": self._branch(depth, within)} for _ in range(self._random.randint(2, 3))]
        return [{"multicast": {"steps": branches, **self._fan_keys()}}, {"set_var": {"trace": ["vars.trace", "body"]}}]

    def _failover(self, own, depth, within):
        labels = f"try {own}", f"fallback {own}"
        branches = [{"steps": self._some(1, 2, depth, (*within, label))} for label in labels]
        return [{"load_balance": {"strategy": self._random.choice(["failover"] * 3 + ["random"]), "steps": branches}}]

    def _try(self, own, depth, within):
        random = self._random
        has_finally = self.focus == "unwinding" or random.random() < 0.4
        inside = (*within, f"finally {own}") if has_finally else within
        step = {"steps": self._some(1, 3, depth, (*inside, f"try {own}"))}
        if not has_finally or random.random() < 0.5:
            steps = [{"process": f"{STEPS}:caught"}, *self._some(0, 2, depth, (*inside, f"fallback {own}"))]
            if self.stops and random.random() < 0.3:
                steps.append({"stop": {"reason": "down", "outage": list(LOOKUPS)}})
            codes = {"codes": ["http_422"]} if random.random() < 0.25 else {}
            step["catch"] = [{"steps": steps, "propagate": random.random() < 0.4, **codes}]
        if has_finally:
            begin = [{"set_var": {"finally": own}}, {"process": f"{STEPS}:finally_began"}]
            step["finally"] = [*begin, *self._some(0, 1, depth, within)]
        return [{"do_try": step}]

    def _cache(self, own, depth, within):
        on_miss = [*self._some(1, 2, depth, (*within, "miss")), {"set_body": "vars.data"}]
        cached = {"cache": {"key": own, "ttl_ms": self._random.choice([50, 60_000]), "on_miss": on_miss}}
        return [cached, {"set_var": {"data": "body"}}]
