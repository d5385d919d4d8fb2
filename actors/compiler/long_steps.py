"""Builds the steps of long-running cases."""

import re

from attrs import evolve

from ..engine import signals
from ..model.durations import moment_ms
from ..route import Outline
from ..segments.loop import DEFAULT_MAX, Loop
from ..segments.saga import Saga, Undoable
from ..segments.step import Step
from ..segments.waiting import AwaitSignal, Sleep, SleepUntil
from .nesting import branch, outside_on_miss, sequence
from .reader import Built, Node


def build_sleep(node: Node) -> Built:
    if not isinstance(node.value, dict):
        return Sleep(node.duration()), Outline(f"sleep {node.value}")
    until = node.keys("until")["until"]
    outline = Outline(f"sleep until {until.value}")
    if not until.text()[0].isdigit():
        return SleepUntil(until.expression()), outline
    try:
        return SleepUntil(moment_ms(until.value)), outline
    except ValueError as error:
        raise until.refuse(str(error)) from None


def build_wait(node: Node) -> Built:
    parts = outside_on_miss(node).short_or_keys("signal", "within")
    if not isinstance(node.value, dict) and re.match(r"[0-9]", str(node.value)):
        raise node.refuse(f"`wait` is for a signal; for a length of time, write `sleep: {node.value}`")
    name = parts["signal"].text()
    if not signals.NAME.fullmatch(name):
        raise parts["signal"].refuse(signals.NAME_RULE)
    within = parts.get("within")
    title = f"wait for {name}" + (f" within {within.value}" if within else "")
    return AwaitSignal(name, within.duration() if within else None), Outline(title)


def build_loop(node: Node) -> Built:
    parts = node.keys("steps until", "every within max")
    found = node.found
    within = parts["within"].duration() if "within" in parts else None
    most = parts["max"].number() if "max" in parts else DEFAULT_MAX
    found.variables.add_all_of(parts["steps"].value)
    steps, outline = sequence(evolve(parts["steps"], has_index=True, is_last=False))
    time_reads = found.time_reads
    until = evolve(parts["until"], has_index=True).expression()
    found.time_reads = time_reads  # the loop notes the time for it in each round
    every = evolve(parts["every"], has_index=True).duration() if "every" in parts else None
    limits = "".join(f", {key} {parts[key].value}" for key in ("every", "within", "max") if key in parts)
    step = Loop(steps, until, until.reads_of_case("now"), every, within, most)
    return step, Outline(f"loop until {until.text}{limits}", outline.children, "loop")


def build_saga(node: Node) -> Built:
    parts = outside_on_miss(node).keys("steps")
    node.found.unwinds = True
    steps, outline = sequence(evolve(parts["steps"], in_saga=True), "saga")
    return Saga(steps), outline


def build_undoable(step: Step, outline: Outline, node: Node) -> Built:
    if not node.in_saga:
        raise node.refuse("`undo` is outside a saga; put the steps under `saga: {steps: ...}`, in this file")
    undo, drawn = branch(evolve(outside_on_miss(node), in_saga=False, in_catch=False, is_last=True), "undo")
    return Undoable(step, undo), Outline(outline.text, [outline, drawn], "undo")
