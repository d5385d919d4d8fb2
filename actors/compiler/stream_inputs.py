"""Tells from its steps whether a route takes a file as its input."""

from ..segments.balance import LoadBalance
from ..segments.basic import Choice, Degrade, Fail, SetVar, Stop
from ..segments.cache import Invalidate
from ..segments.do_try import DoTry
from ..segments.multicast import Multicast
from ..segments.saga import Saga, Undoable
from ..segments.split import StreamingSplit
from ..segments.state import StatePut
from ..segments.step import Into, Step, Steps
from ..segments.waiting import Sleep, SleepUntil, Stamped


def streams_its_input(step: Step) -> bool | None:
    """Whether the body that `step` is given reaches a `streaming_split`. None if the step only hands it on."""
    match step:
        case StreamingSplit():
            return True
        case Steps(steps):
            return next((found for found in map(streams_its_input, steps) if found is not None), None)
        case Into(inner):
            return streams_its_input(inner) or None
        case Stamped(inner) | Undoable(inner):
            return streams_its_input(inner)
        case DoTry() | Saga():
            return streams_its_input(step.steps)
        case Multicast(steps=branches) | LoadBalance(branches=branches):
            return any(map(streams_its_input, branches))
        case Choice(options):
            found = {streams_its_input(steps) for _, steps in options}
            if True in found:
                return True
            may_hand_on = None in found or all(when for when, _ in options)
            return None if may_hand_on else False
        case SetVar() | Degrade() | Invalidate() | StatePut() | Stop() | Fail() | Sleep() | SleepUntil():
            return None
    return False
