import asyncio
from contextvars import ContextVar

import pytest
import uvloop

from recloser.actors.eager import Starter


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    """Runs a scenario, which is given a function that starts a coroutine eagerly."""

    async def main(scenario):
        starter, loop = Starter(), asyncio.get_running_loop()
        await asyncio.wait_for(scenario(lambda work: starter.start(loop, work)), 30)

    return lambda scenario: request.param(main(scenario))


async def note_task(seen, *waits):
    seen.append(asyncio.current_task())
    for wait_s in waits:
        await asyncio.sleep(wait_s)
        seen.append(asyncio.current_task())


def test_work_that_never_waits_is_done_at_once_and_shares_one_spare_task(run):
    async def scenario(start):
        seen, caller = [], asyncio.current_task()
        assert [start(note_task(seen)) for _ in range(3)] == [None] * 3
        assert len(set(seen)) == 1 and seen[0] is not caller and asyncio.current_task() is caller

    run(scenario)


@pytest.mark.parametrize("spare_is_idle", [False, True])
@pytest.mark.parametrize("first_wait_s", [0, 0.001])
def test_work_that_waits_has_one_task_throughout(run, first_wait_s, spare_is_idle):
    async def scenario(start):
        if spare_is_idle:
            start(note_task([]))
            await asyncio.sleep(0)
        task = start(note_task(seen := [], first_wait_s, 0.001))
        assert seen == [task]
        await task
        assert seen == [task] * 3

    run(scenario)


@pytest.mark.parametrize("turns", [0, 1, 3])
def test_a_cancel_reaches_the_work_and_what_it_awaits(run, turns):
    async def scenario(start):
        future, ended = asyncio.Future(), []

        async def work():
            try:
                await future
            finally:
                ended.append(True)

        task = start(work())
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and future.cancelled() and ended

    run(scenario)


def test_a_timeout_begun_in_the_first_step_stops_the_work_and_not_its_starter(run):
    async def work():
        async with asyncio.timeout(0.001):
            await asyncio.Future()

    async def scenario(start):
        with pytest.raises(TimeoutError):
            await start(work())
        assert not asyncio.current_task().cancelling()

    run(scenario)


def test_an_error_in_the_first_step_is_raised_at_once(run):
    async def work():
        raise KeyError

    async def scenario(start):
        with pytest.raises(KeyError):
            start(work())
        await start(note_task([], 0))

    run(scenario)


def test_context_variables_stay_with_their_work(run):
    variable, seen = ContextVar("variable", default="unset"), []

    async def work(name):
        seen.append(variable.get())
        variable.set(name)
        await asyncio.sleep(0)
        seen.append(variable.get())

    async def scenario(start):
        await asyncio.gather(start(work("a")), start(work("b")))
        assert [*seen, variable.get()] == ["unset", "unset", "a", "b", "unset"]

    run(scenario)


def test_finished_work_that_cancels_its_old_task_harms_no_later_work(run):
    async def scenario(start):
        start(note_task(seen := []))
        seen[0].cancel()
        await start(note_task(later := [], 0.001))
        assert len(later) == 2

    run(scenario)
