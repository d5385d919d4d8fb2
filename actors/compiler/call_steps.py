"""Builds the steps that hand work to a port, a function or another route."""

import inspect

from attrs import evolve

from ..route import GivenBody, Outline
from ..segments import state
from ..segments.process import Process
from ..segments.to import To
from .nesting import not_in_miss, outside_on_miss, sequence
from .python_routes import PythonRoute, is_python
from .reader import Built, Node, flag, optional_expression


def build_to(node: Node) -> Built:
    parts = node.short_or_keys("port", "body key exact_key with usage_into")
    if "key" in parts and "exact_key" in parts:
        raise parts["exact_key"].refuse("a call has `key` or `exact_key`, not both")
    params = {name: value.expression() for name, value in parts["with"].mapping().items()} if "with" in parts else {}
    body = optional_expression(parts, "body")
    key = optional_expression(parts, "key")
    exact_key = optional_expression(parts, "exact_key")
    call = evolve(call_to(parts["port"]), body=body, key=key or exact_key, key_is_exact=bool(exact_key), params=params)
    if "usage_into" in parts:
        call = evolve(call, usage_into=parts["usage_into"].text())
        node.found.variables.add(parts["usage_into"].text())
    if "body" in parts:
        given = parts["body"]
        fields = tuple(given.value) if isinstance(given.value, dict) else None
        node.found.bodies.append(GivenBody(call.port, fields, given.where))
    return call, call_outline(call)


def call_to(node: Node) -> To:
    port = node.port()
    side_effect = node.found.ports[port] = node.found.side_effects[port]
    if side_effect and node.in_miss:
        raise not_in_miss(node, f"the side effect `{port}`")
    # Store format 1 kept nothing of what a `process` returned, so a resume may find a split's items in another order.
    may_have_moved = node.found.lenient and node.in_split and node.found.processes > 0
    return To(port, side_effect, needs_reply=not (node.is_last or node.found.lenient), needs_digest=may_have_moved)


def call_outline(call: To) -> Outline:
    return Outline(f"to {call.port}" + " (side effect)" * call.side_effect)


def build_process(node: Node) -> Built:
    function = node.function()
    if inspect.iscoroutinefunction(function):
        raise node.refuse("a process step is a plain function; work that waits belongs in a port")
    node.found.variables.add_any()
    node.found.processes += 1
    return Process(node.text(), function), Outline(f"process {node.text()}")


def build_route(node: Node) -> Built:
    name = node.route()
    if name in node.callers:
        raise node.refuse(f"the route calls itself: {' -> '.join((*node.callers, name))}")
    node.found.routes.add(name)
    if is_python(node.found.documents[name]):
        return PythonRoute(name, node.found).steps()
    file = evolve(node, value=node.found.documents[name], where=(f"routes/{name}.yaml",), callers=(*node.callers, name))
    return sequence(file.mapping().get("steps") or file.child("steps", []), f"route {name}")


def build_enqueue(node: Node) -> Built:
    parts = outside_on_miss(node).short_or_keys("route", "body key wait")
    body = optional_expression(parts, "body")
    key = optional_expression(parts, "key")
    name = parts["route"].route()
    wait = flag(parts, "wait")
    node.found.routes.add(name)
    node.found.unwinds |= wait
    node.found.children.add(name)
    return state.Enqueue(name, body, key, wait), Outline(f"enqueue {name}" + " and wait" * wait)
