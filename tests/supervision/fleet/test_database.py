"""The settings of PostgreSQL that a commit's durability depends on."""

import asyncio

import pytest

from recloser.supervision.fleet.database import Database, DatabaseDown
from tests.harness.commands import recloser
from tests.harness.fleet import Fleet
from tests.harness.node import until
from tests.harness.postgres import MISSING, PROGRAMS, Postgres


@pytest.fixture
def server():
    """One of its own, since the tests change its settings."""
    if not PROGRAMS:
        pytest.skip(MISSING)
    with Postgres() as running:
        yield running


def change(server, setting, value):
    server.run(f"ALTER SYSTEM SET {setting} = {value}")
    server.run("SELECT pg_reload_conf()")
    until(lambda: server.run(f"SHOW {setting}") == [(value,)])


def test_with_fsync_off_a_node_does_not_start_and_a_backup_still_works(server, fleet_conf, tmp_path):
    with Fleet(server, fleet_conf(["alpha"]), tmp_path) as fleet:
        a = fleet.start("a")
        a.submit("echo", 1, "alpha", wait=20)
        a.stop()
        change(server, "fsync", "off")
        with pytest.raises(AssertionError, match="its `fsync` is off"):
            fleet.start("b")
        recloser(None, "backup", tmp_path / "backup", "--fleet", fleet.url)
        assert "Checked 1 case(s)" in recloser(None, "verify", tmp_path / "backup").stdout


def test_a_reconnect_waits_until_fsync_is_on_again(server):
    async def scenario():
        database = Database(server.url("postgres"))
        await database.run("SELECT 1")
        await database.close()
        change(server, "fsync", "off")
        with pytest.raises(DatabaseDown, match="`fsync` is off"):
            await database.run("SELECT 1")
        change(server, "fsync", "on")
        assert await database.run("SELECT 1") == [(1,)]
        await database.close()

    asyncio.run(scenario())


@pytest.mark.parametrize(("given", "kept"), [("local", "on"), ("remote_apply", "remote_apply")])
def test_a_session_commits_synchronously_whatever_the_server_is_set_to(server, given, kept):
    async def scenario():
        change(server, "synchronous_commit", given)
        database = Database(server.url("postgres"))
        assert await database.run("SHOW synchronous_commit") == [(kept,)]
        change(server, "synchronous_commit", "off")
        assert await database.run("SHOW synchronous_commit") == [(kept,)]
        await database.close()

    asyncio.run(scenario())
