import pytest
from hypothesis import given
from hypothesis import strategies as st

from recloser.actors.compiler.grammar import _KINDS
from recloser.actors.compiler.routes import compile_route, recompile
from recloser.actors.settings.conf_errors import ConfError
from tests.harness.routes import to

PORTS = {"lookup": False, "notify": True}
STREAM = {"streaming_split": {"format": "csv", "steps": []}}


def compiled(steps, **others):
    routes = {name: {"steps": route} for name, route in {"main": steps, **others}.items()}
    return compile_route("main", routes, PORTS)


def refusal(steps, **others):
    with pytest.raises(ConfError) as caught:
        compiled(steps, **others)
    return str(caught.value)


def cache(on_miss):
    return {"cache": {"key": "body", "ttl_ms": 5, "on_miss": on_miss}}


@pytest.mark.parametrize(
    ("expression", "remedy"),
    [
        ("body.ok == true", "in backticks, as `true`"),
        ("body.items[?ok == False]", "in backticks, as `false`"),
        ('body.kind == "spam"', "write 'spam'"),
        ('body.items[?kind == "spam"]', "write 'spam'"),
        ("body.kind == spam", "'spam' in single quotes"),
        ("amount", "write body.amount"),
        ("bdy.kind", "did you mean `body`"),
        ("length(items) > `0`", "unknown root name `items`"),
        ("lenght(body)", "did you mean `length`"),
        ("length(body, body)", "takes 1 argument"),
        ("!body.ok", "write `!(a.b)`"),
        ("body.a && !body.list[0].ok", "write `!(a.b)`"),
        ("body.n > 5", "in backticks, as `5`"),
        ("body.ok == `True`", "backticks hold JSON"),
        ("`NaN`", "backticks hold JSON"),
        ("body.items[?price > vars.limit]", "`vars` is null"),
        ("error.code", "only inside a catch"),
        ("case.rout", "did you mean `route`"),
        ('headers."X-Shift"', 'headers."x-shift"'),
        ("headers.x-shift", '."x-shift"'),
        ("&body", "`&` belongs"),
        ("hello world", "text goes in single quotes"),
    ],
)
def test_an_expression_that_would_be_misread_is_refused_with_its_remedy(expression, remedy):
    assert remedy in refusal([{"set_body": expression}])


@pytest.mark.parametrize(
    "expression",
    [
        "!(body.ok) && !body",
        "body.true || body.items[?ok == `true` && kind == 'true']",
        '{null: body."a b" == body."c"}',
        "sort_by(body.items, &price)[0].body | [0:2]",
        "case.degraded[0] || case.[id, route] || headers.* || case.{a: id}",
        "case.keys(@)",
        "'`not json`' == `\"\\`\"`",
        "@",
    ],
)
def test_sound_expressions_pass(expression):
    assert compiled([{"set_body": expression}]).outline.children[0].text == f"set_body {expression}"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"multicats": {}}, "did you mean `multicast`"),
        ({"to": "lokup"}, "did you mean `lookup`"),
        ("lookup", "`to: lookup`"),
        ({"to": "lookup", "body": "body"}, "indent it under `to`"),
        ({"to": "lookup", "onto": "x"}, "did you mean `into`"),
        ({"route": "mian"}, "did you mean `main`"),
        ({"route": "main"}, "calls itself: main -> main"),
        ({"stop": "x", "into": "y"}, "yields no body"),
        ({"split": {"steps": []}}, "missing key `expression`"),
        ({"multicast": {"steps": [], "paralel": True}}, "did you mean `parallel`"),
        ({"multicast": {"steps": [], "min_success": 0}}, "at least 1"),
        ({"multicast": {"steps": [], "parallel_limit": 2}}, "without `parallel: true`"),
        ({"multicast": {"steps": [], "aggregation": "collect"}}, "did you mean `collect_all`"),
        ({"recipient_list": {"expression": "body"}}, "missing key `allow`"),
        ({"recipient_list": {"expression": "body", "allow": ["notfy"]}}, "did you mean `notify`"),
        ({"streaming_split": {"format": "csv", "steps": [], "aggregation": "collect_all"}}, "memory stays flat"),
        ({"streaming_split": {"format": "lines", "steps": [], "header_line": 2}}, "goes with `format: csv`"),
        ({"load_balance": {"steps": []}}, "at least one branch"),
        ({"load_balance": {"strategy": "weighted", "weights": [1], "steps": to("lookup") * 2}}, "one for each branch"),
        ({"do_try": {"steps": [], "catch": [{"codes": [404]}]}}, "`http_404`"),
        ({"do_try": {"steps": [], "catch": [{"when": "error.stauts"}]}}, "did you mean `status`"),
        ({"choice": [{"steps": []}, {"when": "body", "steps": []}]}, "can never run"),
        ({"process": "json:lods"}, "did you mean `loads`"),
        ({"process": "asyncio:sleep"}, "belongs in a port"),
    ],
)
def test_a_mistaken_step_is_refused_with_a_suggestion(step, message):
    assert message in refusal([step])


@pytest.mark.parametrize(
    "step",
    [
        {"to": "notify"},
        {"recipient_list": {"expression": "body", "allow": ["lookup", "notify"]}},
        {"do_try": {"steps": [], "finally": to("notify")}},
        {"enqueue": "main"},
        {"state_put": {"key": "body", "value": "body"}},
    ],
)
def test_on_miss_may_hold_no_side_effect_even_through_sub_routes(step):
    assert "cannot be used in `on_miss`" in refusal([cache([step])])
    found = refusal([cache([{"route": "middle"}])], middle=[{"route": "inner"}], inner=[step])
    assert found.startswith("routes/inner.yaml")
    assert "reached by main -> middle -> inner" in found


def test_sub_routes_that_multiply_are_refused_at_the_limit():
    routes = {f"r{n}": [{"route": f"r{n + 1}"}] * 10 for n in range(9)} | {"r9": []}
    assert "more than the limit of 10,000 steps" in refusal([{"route": "r0"}], **routes)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([STREAM], True),
        ([{"set_var": {"a": 1}}, {"to": "lookup", "into": "b"}, {"route": "inner"}], True),
        ([{"do_try": {"steps": [STREAM | {"into": "counts"}]}}], True),
        (
            [{"choice": [{"when": 'headers."x-skip"', "steps": [{"stop": "x"}]}]}, {"multicast": {"steps": [STREAM]}}],
            True,
        ),
        ([*to("lookup"), STREAM], False),
        ([{"set_body": "body.text"}, STREAM], False),
        ([{"split": {"expression": "body", "steps": [STREAM]}}], False),
        ([], False),
    ],
)
def test_a_route_takes_a_stream_if_its_input_reaches_a_streaming_split(steps, expected):
    assert compiled(steps, inner=[STREAM]).takes_stream is expected


def test_a_routes_version_covers_its_sub_routes_and_it_compiles_again_from_its_source():
    first, second = (compiled([{"route": "inner"}], inner=to(port), unused=to(port)) for port in PORTS)
    assert first.version != second.version
    assert first.version == compiled([{"route": "inner"}], inner=to("lookup")).version
    assert recompile(second.source).outline == second.outline


WORDS = st.sampled_from(
    [
        *_KINDS,
        *[
            "into",
            "expression",
            "key",
            "ttl_ms",
            "on_miss",
            "catch",
            "when",
            "format",
            "allow",
            "body",
            "main",
            "lookup",
        ],
    ]
)
ANYTHING = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-2, 2) | st.text("ab.[]`'!&@*\"", max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from(list(_KINDS)), ANYTHING, min_size=1, max_size=1))
def test_whatever_is_written_compiles_or_is_refused_with_its_place(step):
    try:
        assert len(compiled([step]).outline.children) == 1
    except ConfError as error:
        assert {mistake.where[:3] for mistake in error.mistakes} == {("routes/main.yaml", "steps", 0)}


def test_an_internal_route_cannot_have_a_path():
    with pytest.raises(ConfError, match=r"intake\.path: a route with `internal: true` has no path"):
        compile_route("main", {"main": {"steps": [], "internal": True, "intake": {"path": "things"}}}, PORTS)


def test_a_loop_may_read_the_usage_that_a_later_step_noted_in_the_round_before():
    steps = [{"set_body": "vars.used"}, {"to": {"port": "lookup", "usage_into": "used"}}]
    assert compiled([{"loop": {"steps": steps, "until": "body"}}]).ports == {"lookup": False}
    assert "unknown var `used`" in refusal(steps)
