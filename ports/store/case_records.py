"""A case as it is stored: its fields, by position. A new field goes last, and older records read with its default."""

from operator import attrgetter

from recloser.actors.model.cases import Case, Ending
from recloser.actors.model.store import Damaged
from recloser.actors.model.waits import Wait

from .packing import pack, unpack

_FIELDS = (
    "correlation_id",
    "trace_id",
    "waits",
    "unsettled",
    "waiters",
    "ending",
    "route",
    "route_version",
    "settings_version",
    "label",
    "intake_key",
    "derived_stem",
    "parent",
    "tier",
    "priority",
    "size",
    "created_ms",
    "serial",
    "phase",
    "run",
    "ticket",
    "rank",
    "abort",
    "rewind",
    "finished_ms",
    "has_effect",
    "ran_ms",
    "strikes",
    "shadowed",
    "shadow_parent",
    "met_outage",
    "self_redriven",
    "conflicts",
    "cancel_pending",
    "was_forced",
)
_plain_values = attrgetter(*_FIELDS[6:])


def packed(case: Case) -> bytes:
    """An id that is the case's own is left out. Tuples are made lists here, which is quicker than in the packer."""
    return pack(
        [
            None if case.correlation_id == case.id else case.correlation_id,
            None if case.trace_id == case.id else case.trace_id,
            [*case.waits],
            [*case.unsettled],
            [*case.waiters],
            case.ending and [*case.ending],
            *_plain_values(case),
        ]
    )


def unpacked(case_id: str, data: bytes) -> Case:
    values = unpack(data)
    try:
        fields = dict(zip(_FIELDS, values, strict=False))
        fields["correlation_id"], fields["trace_id"] = (case_id if given is None else given for given in values[:2])
        fields["waits"] = tuple(Wait(*wait) for wait in fields["waits"])
        fields["unsettled"] = tuple(fields["unsettled"])
        fields["waiters"] = tuple(fields["waiters"])
        fields["ending"] = fields["ending"] and Ending(*fields["ending"])
        return Case(case_id, **fields)
    except (TypeError, ValueError, LookupError):
        raise Damaged(f"the record of case {case_id} has the wrong shape") from None
