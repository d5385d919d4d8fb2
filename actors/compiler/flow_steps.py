"""Builds the steps that choose a way through the route, or end it."""

from attrs import evolve

from ..expressions.expression import Expression
from ..route import Outline
from ..segments import basic
from ..segments.balance import LoadBalance, Strategy
from ..segments.do_try import Catch, DoTry
from ..segments.step import Step
from .nesting import branch, branches, sequence
from .reader import Built, Node, flag, optional_expression
from .variables import any_of


def build_choice(node: Node) -> Built:
    options: list[tuple[Expression | None, Step]] = []
    outlines = []
    kept: set[str] = set()
    for item in node.items():
        if options and options[-1][0] is None:
            raise item.refuse("can never run: the option before it has no `when`")
        parts = item.keys("steps", "when")
        when = optional_expression(parts, "when")
        steps, outline = branch(parts["steps"], f"when {when.text}" if when else "otherwise", kept)
        options.append((when, steps))
        outlines.append(outline)
    node.found.variables.add(*kept)
    node.found.choices += 1
    if options and options[-1][0]:
        outlines.append(Outline("otherwise"))
    return basic.Choice(options), Outline("choice", outlines, "branches")


def build_load_balance(node: Node) -> Built:
    parts = node.keys("steps", "strategy weights")
    strategy: Strategy = parts["strategy"].typed(Strategy) if "strategy" in parts else "round_robin"
    count = len(parts["steps"].items())
    if not count:
        raise parts["steps"].refuse("needs at least one branch")
    if ("weights" in parts) != (strategy == "weighted"):
        raise parts.get("weights", node).refuse("`weights` and `strategy: weighted` go together")
    weights = parts["weights"].typed(list[int]) if "weights" in parts else [1] * count
    if len(weights) != count or min(weights) < 0 or not any(weights):
        raise parts["weights"].refuse(f"expected {count} whole numbers, one for each branch, not all zero")
    kept: set[str] = set()
    steps, outlines = branches(parts["steps"], kept)
    node.found.variables.add(*kept)
    outline = Outline(f"load_balance {strategy}", outlines, "fallbacks" if strategy == "failover" else "branches")
    return LoadBalance(strategy, steps, weights), outline


def build_do_try(node: Node) -> Built:
    parts = node.keys("steps", "catch finally")
    found = node.found
    kept: set[str] = set()
    first_set = len(found.variables.assigned)
    steps, outline = branch(parts["steps"], "try", kept)
    catches = [_catch(item, kept) for item in evolve(parts["catch"], in_catch=True).items()] if "catch" in parts else []
    assigned = found.variables.assigned[first_set:]
    found.variables.add(*kept)
    outlines = [outline, *(outline for _, outline in catches)]
    final = None
    is_conditional = False
    if "finally" in parts:
        final, outline, is_conditional = _finally(parts["finally"], assigned)
        outlines.append(outline)
    step = DoTry(steps, [catch for catch, _ in catches], final, is_conditional)
    return step, Outline("do_try", outlines, "fallbacks", "try")


def _catch(node: Node, kept: set[str]) -> tuple[Catch, Outline]:
    parts = node.keys("", "codes when steps propagate")
    codes = parts["codes"].typed(list[str]) if "codes" in parts else None
    if number := next((code for code in codes or () if code.isdecimal()), None):
        raise parts["codes"].refuse(f"an HTTP status is caught as `http_{number}`")
    when = optional_expression(parts, "when")
    title = " ".join(["catch", *(codes or ()), *(["when", when.text] if when else [])])
    steps, outline = branch(parts.get("steps") or node.child("steps", []), title, kept)
    propagate = flag(parts, "propagate")
    return Catch(None if codes is None else frozenset(codes), when, steps, propagate), outline


def _finally(node: Node, assigned: list[str]) -> tuple[Step, Outline, bool]:
    """With whether it can tell how the steps before it ended. Those have `assigned` these vars."""
    found = node.found
    found.unwinds = True
    decisions = found.choices + found.processes
    first_read = len(found.vars_read)
    steps, outline = sequence(node, "finally")
    is_conditional = found.choices + found.processes > decisions or any_of(found.vars_read[first_read:], assigned)
    return steps, evolve(outline, flow="finally"), is_conditional


def build_stop(node: Node) -> Built:
    parts = node.short_or_keys("reason", "outage")
    outage = tuple(item.port() for item in parts["outage"].items()) if "outage" in parts else ()
    return basic.Stop(parts["reason"].text(), outage), Outline(f"stop {parts['reason'].text()}", flow="end")


def build_fail(node: Node) -> Built:
    return basic.Fail(node.text()), Outline(f"fail {node.text()}", flow="end")


def build_degrade(node: Node) -> Built:
    return basic.Degrade(node.text()), Outline(f"degrade {node.text()}")
