from contextlib import ExitStack

import pytest

from recloser.testing import Rehearsal
from tests.decision.plant import write_conf


@pytest.fixture
def configure(tmp_path):
    return lambda *arguments, **settings: write_conf(tmp_path / "conf", *arguments, **settings)


@pytest.fixture
def rehearse(configure):
    """`fakes` stand in for ports; the rest is what `write_conf` takes."""
    with ExitStack() as stack:
        yield lambda fakes=None, **settings: stack.enter_context(Rehearsal(configure(**settings), fakes))


@pytest.fixture
def decide(rehearse):
    return lambda body, fakes=None, **settings: rehearse(fakes, **settings).run("decision", body).case
