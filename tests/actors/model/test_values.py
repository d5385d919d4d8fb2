import json
import pickle
from collections import Counter
from dataclasses import make_dataclass
from decimal import Decimal
from http import HTTPMethod, HTTPStatus

import attrs
import msgpack
import pytest
from hypothesis import given

from recloser.actors.model.values import BadValue, Encoded, copy, decode, digest, encode, parse, settle, snapshot
from recloser.ports.store.packing import pack, unpack
from tests.harness.json_text import JSON_TEXT, exactly


@pytest.mark.parametrize(
    ("data", "line", "said"),
    [
        (b'{\n"a": NaN}', 2, "NaN or Infinity"),
        ('{"é": -Infinity}'.encode(), 1, "NaN or Infinity"),
        (b"// note\n{}", 1, "a comment"),
        (b"```json\n{}", 1, "a Markdown fence"),
        (b"{'a': 1}", 1, 'a quote other than "'),
        (b'{"a": "caf\xe9"}', 1, "not UTF-8"),
        (b"[1e400]", 1, "past 1e308"),
        (b"[1e-99999999999999999999]", 1, "out of range"),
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


@pytest.mark.parametrize(
    "value", [float("nan"), Decimal("NaN"), 10**400, "\ud800", {1: 2}, {3}, b"x"], ids=lambda value: ascii(value)[:20]
)
def test_a_value_from_users_code_that_json_cannot_hold_is_refused(value):
    with pytest.raises(BadValue):
        settle([value], 64)


@pytest.mark.parametrize("kind", [make_dataclass("Reading", ["value"]), attrs.make_class("Reading", ["value"])])
@pytest.mark.parametrize("check", [settle, snapshot])
def test_nan_in_a_field_of_an_instance_is_refused_and_null_is_not(kind, check):
    check([kind(None)], 64)
    with pytest.raises(BadValue, match="NaN"):
        check([kind([kind(float("nan"))])], 64)


def test_a_digest_ignores_key_order_and_nothing_else():
    assert digest({"a": 1, "b": [2, 3]}) == digest({"b": [2, 3], "a": 1}) != digest({"a": 1, "b": [3, 2]})


LONG = ["2500000000.00000001", "9999999999999999.01", "0.10000000000000001", "18446744073709551616", "-1" + "0" * 99]


@pytest.mark.parametrize("digits", [*LONG, "0.000000000000000000123456789012345678", "0.30000000000000004", "1E-400"])
def test_a_number_keeps_its_digits(digits):
    value = parse(f'{{"n": {digits}, "as text": "{digits}"}}'.encode(), 3)
    for kept in (value, copy(value), settle(value, 3)[0], unpack(pack(value)), pickle.loads(pickle.dumps(value))):
        assert exactly(encode(kept["n"])) == Decimal(digits)
    assert digits not in LONG or encode(value["n"]).decode() == digits


@given(JSON_TEXT)
def test_any_json_is_the_same_after_the_store(text):
    stored = unpack(pack(parse(text.encode(), 64)))
    assert exactly(encode(decode(encode(stored)))) == exactly(text)


def test_a_long_number_serves_as_a_float_and_compares_by_its_digits():
    low, high, ordinary = parse(b"[9999999999999999.01, 9999999999999999.02, 0.30000000000000004]", 3)
    assert low < high < 1e16 and low != high and len({low, high, 1e16}) == 3
    assert (low * 0.5, json.dumps(low), Decimal(str(low))) == (5e15, "1e+16", Decimal("9999999999999999.01"))
    assert type(ordinary) is float


def test_users_code_may_return_a_decimal():
    assert encode(settle([Decimal("9999999999999999.01"), Decimal("1.5")], 3)[0]) == b"[9999999999999999.01,1.5]"


def test_a_digest_tells_long_numbers_apart_and_that_of_other_values_is_as_the_ledgers_hold_it():
    digests = [digest(parse(b"2500000000.0" + end, 1)) for end in (b"0000001", b"000000100", b"0000002", b"")]
    assert digests[0] == digests[1] and len(set(digests)) == 3
    assert digest(2**70) != digest(2**70 + 1)
    ordinary = parse(b'{"b": [1.10, 0.30000000000000004, 18446744073709551615], "a": "\\u00e9"}', 3)
    assert digest(ordinary).hex() == "4bef67496cd4d27a691cf8638f372794"


def test_other_values_are_packed_as_plain_msgpack():
    value = {"a": (1, [2.5, None, True], b"x"), "b": Counter("aab"), "c": [HTTPStatus.OK, HTTPMethod.GET, 2**64 - 1]}
    assert pack(value) == msgpack.packb(value)


@pytest.mark.parametrize(
    "around", [lambda v: v, lambda v: [v, 1], lambda v: {"a": v}, lambda v: [[v]], lambda v: [v] * 20, lambda v: [{}]]
)
def test_a_value_whose_text_is_known_is_written_as_any_other(around):
    value = parse(b'{"cents": 2500000000.00000001, "items": []}', 10)
    assert Encoded(value, encode(value)).encode_within(around(value)) == encode(around(value))
