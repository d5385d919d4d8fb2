"""Tells which kind a step of a route file is, and hands it to the function that builds that kind."""

from collections.abc import Callable
from difflib import get_close_matches

from attrs import evolve

from ..segments.step import Into
from ..segments.waiting import Stamped
from ..settings.conf_errors import unknown
from . import call_steps, data_steps, fan_out_steps, flow_steps, long_steps
from .nesting import sequence
from .reader import Built, Node

_BESIDE_A_STEP = ("into", "undo")
_NO_BODY = {"set_var", "stop", "fail", "degrade", "cache_invalidate", "state_put", "sleep"}
_KINDS: dict[str, Callable[[Node], Built]] = {
    "to": call_steps.build_to,
    "multicast": fan_out_steps.build_multicast,
    "recipient_list": fan_out_steps.build_recipient_list,
    "split": fan_out_steps.build_split,
    "streaming_split": fan_out_steps.build_streaming_split,
    "load_balance": flow_steps.build_load_balance,
    "cache": data_steps.build_cache,
    "cache_peek_stale": data_steps.build_peek_stale,
    "cache_invalidate": data_steps.build_invalidate,
    "do_try": flow_steps.build_do_try,
    "choice": flow_steps.build_choice,
    "steps": sequence,
    "route": call_steps.build_route,
    "process": call_steps.build_process,
    "set_body": data_steps.build_set_body,
    "set_var": data_steps.build_set_var,
    "stop": flow_steps.build_stop,
    "fail": flow_steps.build_fail,
    "degrade": flow_steps.build_degrade,
    "state_get": data_steps.build_state_get,
    "state_put": data_steps.build_state_put,
    "state_add": data_steps.build_state_add,
    "enqueue": call_steps.build_enqueue,
    "sleep": long_steps.build_sleep,
    "wait": long_steps.build_wait,
    "loop": long_steps.build_loop,
    "saga": long_steps.build_saga,
}


def build_step(node: Node) -> Built:
    if isinstance(node.value, str):
        raise node.refuse(f"a step is a kind and its value, such as `to: {node.value}` or `stop: a_reason`")
    parts = node.mapping()
    extras = {key: parts.pop(key) for key in _BESIDE_A_STEP if key in parts}
    kind = _kind(node, parts)
    inner = parts[kind]
    if isinstance(inner.value, dict) and kind not in ("set_body", "set_var"):
        extras |= {key: inner.child(key, inner.value[key]) for key in _BESIDE_A_STEP if key in inner.value}
        inner = evolve(inner, value={key: value for key, value in inner.value.items() if key not in _BESIDE_A_STEP})
    time_reads = node.found.time_reads
    step, outline = _KINDS[kind](evolve(inner, is_last=False) if "undo" in extras else inner)
    if node.found.time_reads > time_reads:
        node.found.time_reads = time_reads
        step = Stamped(step)
    if into := extras.get("into"):
        node.found.variables.add(into.text())
        if kind in _NO_BODY:
            raise into.refuse(f"`{kind}` yields no body to put into a var")
        step = Into(step, into.text())
        outline = evolve(outline, text=f"{outline.text} into {into.text()}")
    return long_steps.build_undoable(step, outline, extras["undo"]) if "undo" in extras else (step, outline)


def _kind(node: Node, parts: dict[str, Node]) -> str:
    kinds = [key for key in parts if key in _KINDS]
    if not parts and "undo" in node.value:
        raise node.refuse("`undo` is not a step; put it beside the step that it undoes, with no `- ` before it")
    if not kinds:
        raise next(iter(parts.values()), node).refuse(unknown("step", next(iter(parts), ""), _KINDS))
    kind = kinds[0]
    stray = next((key for key in parts if key != kind), None)
    if stray is not None:
        if get_close_matches(stray, _BESIDE_A_STEP):
            raise parts[stray].refuse(unknown("key", stray, _BESIDE_A_STEP))
        raise parts[stray].refuse(
            f"`{stray}` is at the same level as `{kind}`; indent it under `{kind}`, or start a new step with `- `"
        )
    return kind
