import asyncio
from contextlib import closing, suppress
from functools import partial

import pytest
from attrs import evolve

from recloser.actors.model.clock import Clock
from recloser.actors.model.store import StoreDown
from recloser.actors.plant import Host
from recloser.ports.store.committer import InlineCommitter
from recloser.ports.store.plant import LmdbPlantStore
from recloser.ports.store.shard import Shard
from recloser.supervision.conf.loader import load
from recloser.supervision.restarts import RestartPolicy
from recloser.supervision.worker_supervisor import WorkerSupervisor
from tests.harness.confs import write_conf


@pytest.mark.parametrize(("before", "after"), [("", "a mistake"), ("a mistake", "")])
def test_the_held_alert_follows_a_reload_that_came_while_the_store_was_down(tmp_path, before, after):
    conf = load(write_conf(tmp_path / "conf", {}, {"echo": {"steps": [{"set_body": "body"}]}})).plants["acme"]

    async def active_alerts(shard):
        supervisor = WorkerSupervisor(Host(tmp_path, Clock(0)), RestartPolicy())
        store = LmdbPlantStore(shard, "acme", Clock(0))
        shard.on_change = partial(supervisor.store_changed, "acme")
        supervisor.run("acme", evolve(conf, held=before), lambda: store)
        await asyncio.sleep(0)
        await store.synced()

        shard.limit_size(1)
        store.table("plant").put("more", 1)
        with suppress(StoreDown):
            await store.synced()
        assert store.down
        supervisor.run("acme", evolve(conf, held=after), lambda: store)
        await asyncio.sleep(0)

        shard.limit_size(1 << 30)
        async with asyncio.timeout(10):
            while store.down:
                await asyncio.sleep(0.01)
        await supervisor.drain(0)
        return [alert["kind"] for alert in store.table("alerts").values() if alert["active"]]

    with closing(Shard(tmp_path / "shard.mdb", InlineCommitter())) as shard:
        assert asyncio.run(active_alerts(shard)) == (["plant_held"] if after else [])
