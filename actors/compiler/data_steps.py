"""Builds the steps that set the body or a var, or use the plant's cache or state."""

from attrs import evolve

from ..route import Outline
from ..segments import basic, cache, state
from .nesting import branch, outside_on_miss
from .reader import Built, Node, optional_number


def build_set_body(node: Node) -> Built:
    value = node.expression()
    return basic.SetBody(value), Outline(f"set_body {value.text}")


def build_set_var(node: Node) -> Built:
    values = {name: value.expression() for name, value in node.mapping().items()}
    node.found.variables.add(*values)
    return basic.SetVar(values), Outline(f"set_var {', '.join(values)}")


def build_cache(node: Node) -> Built:
    parts = node.keys("key ttl_ms on_miss")
    key = parts["key"].expression()
    on_miss, outline = branch(evolve(parts["on_miss"], in_miss=True), f"cache {key.text}")
    return cache.Cache(key, parts["ttl_ms"].number(), on_miss), outline


def build_peek_stale(node: Node) -> Built:
    parts = node.short_or_keys("key", "max_age_ms")
    step = cache.PeekStale(parts["key"].expression(), optional_number(parts, "max_age_ms"))
    return step, Outline(f"cache_peek_stale {step.key.text}")


def build_invalidate(node: Node) -> Built:
    key = node.short_or_keys("key")["key"].expression()
    return cache.Invalidate(key), Outline(f"cache_invalidate {key.text}")


def build_state_get(node: Node) -> Built:
    key = node.short_or_keys("key")["key"].expression()
    return state.StateGet(key), Outline(f"state_get {key.text}")


def build_state_put(node: Node) -> Built:
    parts = outside_on_miss(node).keys("key value")
    step = state.StatePut(parts["key"].expression(), parts["value"].expression())
    return step, Outline(f"state_put {step.key.text}")


def build_state_add(node: Node) -> Built:
    parts = outside_on_miss(node).short_or_keys("key", "by")
    step = state.StateAdd(parts["key"].expression(), (parts.get("by") or node.child("by", 1)).expression())
    return step, Outline(f"state_add {step.key.text} by {step.by.text}")
