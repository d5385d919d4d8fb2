from types import SimpleNamespace

import jmespath
from hypothesis import given, settings
from hypothesis import strategies as st

from recloser.actors.expressions.paths import reader_of

ROOTS = ("body", "vars")
NAMES = st.sampled_from("ab")
VALUES = st.recursive(st.none() | st.integers() | NAMES, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner))
PATHS = st.builds(lambda root, names: ".".join([root, *names]), st.sampled_from(ROOTS), st.lists(NAMES, max_size=3))
TEXTS = st.recursive(PATHS, lambda inner: st.lists(inner, min_size=1).map(lambda items: f"[{', '.join(items)}]"))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(TEXTS, VALUES, VALUES)
def test_a_path_reads_what_the_library_would(text, body, variables):
    roots = {"body": body, "vars": variables}
    reader = reader_of(jmespath.compile(text).parsed, ROOTS)
    assert reader(SimpleNamespace(**roots)) == jmespath.search(text, roots)


def test_anything_else_is_left_to_the_interpreter():
    for text in ("other.a", "body[0]", "[body, `1`]", "body.[a]", "length(body)"):
        assert reader_of(jmespath.compile(text).parsed, ROOTS) is None
