"""Random routes, and the random world of port replies and cache entries that each one meets."""

from hashlib import blake2b
from itertools import count
from typing import NamedTuple

from tests.actors.segments.random_routes.model import EFFECT, TICK_MS, text

PORTS = ("a", "b", "c")
TTL_MS = 1_000_000
FAN_KEYS = ("parallel", "parallel_limit", "stop_on_exception", "timeout_ms", "aggregation", "min_success")
FANS = ("multicast", "split", "streaming_split", "recipient_list")


class Reply(NamedTuple):
    ok: bool
    word: str
    pace: str
    """`quick`; `slow`, on the line until the next tick; or `later`, asking to be called again then."""
    delay_ms: int


class World:
    def __init__(self, random):
        self._salt, self._failing = random.randbytes(8), random.choice([15, 40, 80, 130, 230])
        self.keys = set()

    def _dice(self, *about):
        return blake2b(repr(about).encode(), digest_size=8, key=self._salt).digest()

    def reply(self, port, request):
        dice = self._dice(port, request)
        pace = "slow" if dice[1] < 30 else "later" if dice[1] < 65 else "quick"
        return Reply(dice[0] >= self._failing, f"{'ef'[dice[2] % 2]}{dice[4:].hex()}", pace, dice[3] % 5 * 3)

    def cached(self, key):
        self.keys.add(key)
        dice = self._dice(key)
        return (None, None, "expired", "expired", "fresh")[dice[0] % 5], text(dice[4:].hex())


class Generator:
    """Every body stems from the one before it, so no two calls or cache keys of a case are alike."""

    def __init__(self, random):
        self._random, self._ids = random, count(1)

    def route(self):
        return {"kind": "steps", "steps": [self._segment(3, None), *self._some(0, 1, 2, None)]}

    def _some(self, least, most, depth, cache):
        return [self._step(depth, cache) for _ in range(self._random.randint(least, most))]

    def _step(self, depth, cache):
        random = self._random
        if random.random() < (0, 0.4, 0.7)[depth]:
            return self._segment(depth, cache)
        kind = random.choices(["to", "stop", "fail", "degrade", "cache_peek_stale"], [20, 1.5, 1.5, 1.5, 1.5])[0]
        port = EFFECT if not cache and random.random() < 0.25 else random.choice(PORTS)
        return {
            "kind": kind,
            "id": (own := next(self._ids)),
            "port": port,
            "mark": random.choice("xy"),
            "key": cache or own,
        }

    def _segment(self, depth, cache):
        random, depth = self._random, depth - 1
        kind = random.choice([*FANS, "load_balance", "cache", "do_try", "do_try", "steps", "into"])
        step = {"kind": kind, "id": next(self._ids)}
        if kind in FANS:
            step |= self._fan_keys(kind)
        if kind == "recipient_list":
            return step | {"ports": random.sample(PORTS if cache else (*PORTS, EFFECT), random.choice([0, 1, 2, 3, 3]))}
        if kind == "do_try":
            catches = [
                {"prefix": random.choice(["", "", "e", "f"]), "propagate": random.random() < 0.2, "step": inner}
                for inner in self._some(0, 2, depth, cache)
            ]
            last = self._step(depth, cache) if random.random() < 0.4 else None
            return step | {"try": self._step(depth, cache), "catch": catches, "finally": last}
        if kind in ("multicast", "load_balance", "steps"):
            steps = self._some(1 if kind == "load_balance" else 2, 3, depth, cache)
            strategy = random.choice(["failover", "failover", "round_robin", "random", "weighted"])
            weights = [random.randint(n == 0, 2) if strategy == "weighted" else 1 for n in range(len(steps))]
            return step | {"steps": steps, "strategy": strategy, "weights": weights}
        inner = self._step(depth, step["id"] if kind == "cache" else cache)
        return step | {"step": inner, "count": random.choice([0, 1, 2, 2, 3, 3, 4])}

    def _fan_keys(self, kind):
        random = self._random
        timeout_ms = random.choice([0, 0, TICK_MS]) + random.choice([500, 1200, 2100])
        return {
            "parallel": (parallel := random.random() < 0.6),
            "parallel_limit": random.choice([None, None, 1, 2, 2]) if parallel else None,
            "stop_on_exception": random.random() < 0.2,
            "timeout_ms": timeout_ms if random.random() < 0.3 else None,
            "aggregation": None if kind == "streaming_split" else random.choice([None, "collect_all", "original"]),
            "min_success": random.choice([None, None, "all", 1, 1, 2]),
        }


def written(step):
    """The step as a route file has it."""
    kind, label = step["kind"], f"[body, `{step.get('id')}`]"
    keys = {key: step[key] for key in FAN_KEYS if step.get(key)}
    inner = [written(each) for each in step.get("steps", [step["step"]] if "step" in step else [])]
    items = [f"[body, `{-n}`]" for n in range(step.get("count", 0))]
    match kind:
        case "to":
            return {"to": {"port": step["port"], "body": label}}
        case "stop" | "fail":
            return {kind: f"{kind}{step['id']}"}
        case "degrade":
            return {kind: step["mark"]}
        case "steps":
            return {kind: inner}
        case "into":
            return {"steps": [{"steps": inner, "into": "got"}, {"set_body": "[body, vars.got]"}]}
        case "cache":
            return {kind: {"key": f'[headers."x-run", {label}]', "ttl_ms": TTL_MS, "on_miss": inner}}
        case "cache_peek_stale":
            return {kind: f'[headers."x-run", [body, `{step["key"]}`]]'}
        case "load_balance":
            weights = {"weights": step["weights"]} if step["strategy"] == "weighted" else {}
            return {kind: {"strategy": step["strategy"], "steps": inner, **weights}}
        case "do_try":
            catches = [
                {"steps": [written(catch["step"])], "propagate": catch["propagate"]}
                | ({"when": f"starts_with(error.code, '{catch['prefix']}')"} if catch["prefix"] else {})
                for catch in step["catch"]
            ]
            last = {"finally": [written(step["finally"])]} if step["finally"] else {}
            return {kind: {"steps": [written(step["try"])], "catch": catches, **last}}
        case "multicast":
            return {kind: {"steps": inner, **keys}}
        case "recipient_list":
            fan = {kind: {"expression": f"'{','.join(step['ports'])}'", "allow": step["ports"], **keys}}
            return {"steps": [{"set_body": label}, fan]}
        case "split":
            return {kind: {"expression": items, "steps": inner, **keys}}
    lines = f'join(`"\\n"`, map(&to_string(@), [{", ".join(items)}]))' if items else "''"
    stream = [{"set_body": lines}, {kind: {"format": "ndjson", "steps": inner, **keys}}]
    return {"steps": [{"steps": stream, "into": "got"}, {"set_body": "[body, vars.got]"}]}
