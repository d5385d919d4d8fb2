"""Builds the four fan-outs."""

from typing import Literal

from attrs import evolve

from ..route import Outline
from ..segments import split
from ..segments.fan_in import Aggregation
from ..segments.fan_options import FanOptions, Number
from ..segments.multicast import Multicast
from ..segments.recipient_list import RecipientList
from ..segments.step import Step
from ..streams.csv_rows import CsvOptions
from ..streams.items import Format
from .call_steps import call_outline, call_to
from .nesting import branch, branches
from .reader import Built, Node, flag, optional_number

MAX_HEADER_LINE = 200
_FAN_KEYS = "parallel parallel_limit stop_on_exception timeout_ms aggregation min_success"
_CSV_KEYS = "header_line separator quote"
_QUOTES = {"double": '"', '"': '"', "single": "'", "'": "'", "none": ""}


def build_multicast(node: Node) -> Built:
    parts = node.keys("steps", _FAN_KEYS)
    options = _fan_options(parts)
    steps, outlines = branches(parts["steps"])
    return Multicast(options, steps), Outline(_fan_title("multicast", options), outlines, "branches")


def build_recipient_list(node: Node) -> Built:
    parts = node.keys("expression allow", _FAN_KEYS)
    options = evolve(_fan_options(parts, least=1), last_error_to_finish=True)
    expression = parts["expression"].expression()
    calls = [call_to(item) for item in parts["allow"].items()]
    title = _fan_title(f"recipient_list {expression.text}", options)
    outline = Outline(title, [*map(call_outline, calls)], "branches", "recipients")
    return RecipientList(options, expression, {call.port: call for call in calls}), outline


def build_split(node: Node) -> Built:
    parts = node.keys("expression steps", _FAN_KEYS)
    options = _fan_options(parts)
    expression = parts["expression"].expression()
    steps, outline, options = _items_steps(evolve(parts["steps"], in_split=True), f"split {expression.text}", options)
    return split.Split(options, expression, steps), outline


def build_streaming_split(node: Node) -> Built:
    parts = node.keys("format steps", f"{_CSV_KEYS} {_FAN_KEYS}")
    options = _fan_options(parts)
    if options.aggregation == "collect_all":
        raise parts["aggregation"].refuse("a stream's results are counted, not collected, so that memory stays flat")
    form: Format = parts["format"].typed(Format)
    csv_options = _csv_options(node, parts, form)
    steps, outline, options = _items_steps(parts["steps"], f"streaming_split {form}", options)
    options = options if "aggregation" in parts else evolve(options, aggregation="counts")
    return split.StreamingSplit(options, form, csv_options, steps), outline


def _fan_options(parts: dict[str, Node], least: int | None = None) -> FanOptions:
    limit = optional_number(parts, "parallel_limit")
    timeout_ms = optional_number(parts, "timeout_ms")
    parallel = flag(parts, "parallel")
    if limit and not parallel:
        raise parts["parallel_limit"].refuse("has no effect without `parallel: true`")
    aggregation: Aggregation = "last_wins"
    if "aggregation" in parts:
        aggregation = parts["aggregation"].typed(Literal["last_wins", "collect_all", "original"])
    min_success: Number | None = least
    if given := parts.get("min_success"):
        min_success = None if given.value == "all" else given.number()
    return FanOptions(parallel, limit, flag(parts, "stop_on_exception"), timeout_ms, aggregation, min_success)


def _fan_title(title: str, options: FanOptions) -> str:
    return title + " (parallel)" * options.parallel


def _items_steps(node: Node, title: str, options: FanOptions) -> tuple[Step, Outline, FanOptions]:
    found = node.found
    readers = found.index_reads + found.processes
    steps, outline = branch(evolve(node, has_index=True), _fan_title(title, options))
    outline = evolve(outline, numbering="items")
    return steps, outline, evolve(options, gives_index=found.index_reads + found.processes > readers)


def _csv_options(node: Node, parts: dict[str, Node], form: Format) -> CsvOptions:
    for key in _CSV_KEYS.split():
        if key in parts and form != "csv":
            raise parts[key].refuse("goes with `format: csv`")
    options = CsvOptions(lenient=node.found.lenient)
    if "header_line" in parts:
        options = evolve(options, header_line=parts["header_line"].typed(int))
        if not 1 <= options.header_line <= MAX_HEADER_LINE:
            raise parts["header_line"].refuse(f"is a line from 1 to {MAX_HEADER_LINE}")
    if "separator" in parts:
        written = parts["separator"].typed(str)
        separator = "\t" if written in ("tab", "\\t") else written
        if len(separator) != 1 or separator.isalnum() or separator in "\"' \r\n":
            raise parts["separator"].refuse('expected one character, such as ";", or `tab`')
        options = evolve(options, separator=separator)
    if "quote" in parts:
        quote = parts["quote"].value or "none"
        if not isinstance(quote, str) or quote not in _QUOTES:
            raise parts["quote"].refuse("expected `double`, `single` or `none`")
        options = evolve(options, quote=_QUOTES[quote])
    return options
