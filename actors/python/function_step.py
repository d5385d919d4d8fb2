"""A route's function as a step."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from attrs import frozen

from ..engine.context import StepContext
from ..model.errors import Invalid
from ..model.outcomes import Completed, Error, Exchange, Failed, Outcome
from ..model.values import Json
from .arguments import argument
from .context import Context
from .declaration import StepFailed
from .driver import Code, Script
from .recipes import Tree


@frozen
class FunctionStep(Tree):
    function: Callable[[Context, Any], Awaitable[Any]]
    shape: Any
    """The class of its body, if it has one."""
    file: str
    may_use_tasks: bool

    async def run(self, exchange: Exchange, context: StepContext, path: str) -> Outcome:
        script = Script([self.file], self.may_use_tasks, exchange.body)
        try:
            outcome = await Code(script, partial(self._start, script)).run(exchange, context, path)
        finally:
            unstarted = [one for one in script.helpers if inspect.getcoroutinestate(one) == inspect.CORO_CREATED]
            for coroutine in (*script.coroutines, *unstarted):
                coroutine.close()
        if self.may_use_tasks:
            await asyncio.sleep(0)  # a task that the code has started shows itself at its first step
        if isinstance(outcome, Failed):
            return outcome
        if script.misuse:
            return Failed(Error(script.misuse.code, str(script.misuse)), outcome.degraded)
        if isinstance(outcome, Completed) and (script.unawaited or unstarted):
            names = [f"a `ctx.{one.name}`" for one in script.unawaited if one not in script.excused]
            names += [f"`{one.__name__}(...)`" for one in unstarted]
            if names:
                why = f"{names[0]} was never awaited, so it has not run"
                return Failed(Error("not_awaited", why), outcome.degraded)
        return outcome

    def _start(self, script: Script, body: Json) -> Awaitable[Any]:
        try:
            given = argument(body, self.shape)
        except Invalid as error:
            raise StepFailed(error.code, str(error)) from None
        return self.function(Context(script, self.links), given)
