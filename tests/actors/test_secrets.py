import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recloser.actors.secrets import MASK, Scrubber
from recloser.actors.values import encode

SECRET = 'k9/Zq+"pé&ss word=77x'
scrubber = Scrubber([SECRET, "31415926", "short"])


@pytest.mark.parametrize(
    "echo",
    [
        SECRET,
        quote(SECRET, safe=""),
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET)[1:-1].replace("/", "\\/"),
        base64.b64encode(SECRET.encode()).decode().rstrip("="),
    ],
)
def test_a_secret_is_found_and_masked_however_it_is_echoed(echo):
    reply = {"error": [f"bad key {echo}!"], echo: 1}
    assert scrubber.finds(encode(reply))
    assert scrubber.value(reply) == {"error": [f"bad key {MASK}!"], MASK: 1}
    assert scrubber.text(f"{echo} and {echo}") == f"{MASK} and {MASK}"


def test_honest_data_is_left_as_it_is():
    data = {"word": "short", "pi": 3.1415926, "reading": 131415926.5, "start": SECRET[:15], "none": None, "on": True}
    assert scrubber.value(data) == data
    assert scrubber.value([31415926]) == [MASK]
    assert Scrubber().value(data) == data
    assert Scrubber().text("as it is") == "as it is"


@pytest.mark.parametrize("length", range(12, len(SECRET)))
def test_a_message_that_cut_a_secret_short_keeps_none_of_it(length):
    assert scrubber.text(f"refused '{SECRET[:length]}...'") == f"refused '{MASK}...'"
    assert scrubber.value({"why": SECRET[:length]}, is_message=True) == {"why": MASK}


def test_a_secret_that_starts_another_leaves_no_rest():
    nested = Scrubber(["abcdef", "abcdefghijklmnop"])
    for mask in (nested.text, nested.value):
        assert mask("abcdefghijklmnop abcdef") == f"{MASK} {MASK}"


@given(st.lists(st.sampled_from([SECRET.encode(), b"31415926", b"k9/", b"-", b"\n"])), st.integers(1, 90))
def test_a_stream_is_masked_the_same_wherever_its_chunks_end(parts, size):
    data, written, tail = b"".join(parts), b"", b""
    for start in range(0, len(data), size):
        clean, tail = scrubber.split(tail + data[start : start + size])
        written += clean
    assert written + scrubber.data(tail) == data.replace(SECRET.encode(), b"[secret]").replace(b"31415926", b"[secret]")
