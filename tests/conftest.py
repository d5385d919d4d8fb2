import itertools
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.harness.confs import write_conf
from tests.harness.fleet import Fleet
from tests.harness.node import Node
from tests.harness.postgres import MISSING, PROGRAMS, Postgres
from tests.harness.service import Service

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def conf(tmp_path):
    """Writes the test's conf folder, or rewrites files in it. Takes what `write_conf` takes."""
    return lambda *arguments, **options: write_conf(tmp_path / "conf", *arguments, **options)


@pytest.fixture
def service():
    with Service() as running:
        yield running


@pytest.fixture
def start_node(tmp_path):
    """Starts a node on a new data folder. It is killed when the test ends, and its log is shown if the test fails."""
    numbers, nodes = itertools.count(), []
    with ExitStack() as stack:

        def start(conf, *arguments, data=None, **options):
            nodes.append(
                stack.enter_context(Node(conf, data or tmp_path / f"data{next(numbers)}", *arguments, **options))
            )
            return nodes[-1]

        yield start
    for node in nodes:
        print(node.log[-20_000:])


@pytest.fixture(scope="session")
def postgres():
    if not PROGRAMS:
        pytest.skip(MISSING)
    with Postgres() as running:
        yield running


@pytest.fixture
def new_fleet(postgres, tmp_path):
    """Makes a fleet with no nodes yet. They are killed when the test ends, and their logs are shown if it fails."""
    with ExitStack() as stack:
        yield lambda conf, **options: stack.enter_context(Fleet(postgres, conf, tmp_path, **options))
    for log in tmp_path.glob("*.log"):
        print(log.name, log.read_text(errors="replace")[-10_000:])
