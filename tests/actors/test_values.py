import pytest

from recloser.actors.values import BadValue, digest, parse, settle


@pytest.mark.parametrize(
    ("data", "line", "said"),
    [
        (b'{\n"a": NaN}', 2, "NaN or Infinity"),
        ('{"é": -Infinity}'.encode(), 1, "NaN or Infinity"),
        (b"// note\n{}", 1, "a comment"),
        (b"```json\n{}", 1, "a Markdown fence"),
        (b"{'a': 1}", 1, 'a quote other than "'),
        (b'{"a": "caf\xe9"}', 1, "not UTF-8"),
        (b"[18446744073709551616]", 1, "does not fit in 64 bits"),
        (b"[[[[1]]]]", 1, "`limits.nesting` of 3"),
        (b"[" * 5000, 1, "`limits.nesting` of 3"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_kept_exactly_is_refused_with_its_cause(data, line, said):
    with pytest.raises(BadValue) as refused:
        parse(data, 3)
    assert said in str(refused.value)
    assert refused.value.line == line


def test_values_at_the_limits_come_back_unchanged():
    data = b'[[[18446744073709551615, -9223372036854775808, "99999999999999999999 [[[["]]]'
    assert parse(data, 3) == [[[2**64 - 1, -(2**63), "99999999999999999999 [[[["]]]


@pytest.mark.parametrize("value", [float("nan"), 2**64, "\ud800", {1: 2}, {3}, b"x"], ids=ascii)
def test_a_value_from_users_code_that_json_cannot_hold_is_refused(value):
    with pytest.raises(BadValue):
        settle([value], 64)


def test_a_digest_ignores_key_order_and_nothing_else():
    assert digest({"a": 1, "b": [2, 3]}) == digest({"b": [2, 3], "a": 1}) != digest({"a": 1, "b": [3, 2]})
