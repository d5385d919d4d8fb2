"""The lock files against setup.cfg."""

import configparser
import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
RUNTIME, DEV = "requirements.lock", "requirements-dev.lock"


def entries(lock):
    return (ROOT / lock).read_text().replace("\\\n", "").splitlines()


def pins(lock):
    pinned = (Requirement(entry.partition("--hash")[0]) for entry in entries(lock))
    here = (pin for pin in pinned if pin.marker is None or pin.marker.evaluate())
    return {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in here}


def declared(lock):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lists = [setup["options"]["install_requires"], *(setup["options.extras_require"].values() if lock == DEV else ())]
    return [Requirement(line) for text in lists for line in text.splitlines() if line]


@pytest.mark.parametrize("lock", [RUNTIME, DEV])
def test_the_lock_satisfies_setup_cfg(lock):
    locked = pins(lock)
    unmet = [
        str(need)
        for need in declared(lock)
        if not need.specifier.contains(locked.get(canonicalize_name(need.name), "none"))
    ]
    missing = {canonicalize_name(need.name) for need in declared(lock)} - locked.keys()
    assert (unmet, missing) == ([], set()), "run `make lock`"


@pytest.mark.parametrize("lock", [RUNTIME, DEV])
def test_each_entry_is_one_version_with_hashes_and_no_host(lock):
    shape = re.compile(r"[\w.-]+==[\w.]+( ; [^:/]+)?( +--hash=sha256:[0-9a-f]{64})+")
    assert [entry[:60] for entry in entries(lock) if not shape.fullmatch(entry)] == []


def test_the_tests_run_on_the_versions_that_users_get():
    assert pins(RUNTIME).items() <= pins(DEV).items()
