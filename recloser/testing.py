"""Runs routes in this process, on a fake clock, with fake ports. Everything else is the real runtime."""

from recloser.actors.envelopes import Refusal
from recloser.supervision.rehearsal import CaseResult, Rehearsal, RouteRun, run_route
from recloser.supervision.stand_ins import CallMade, Fake

__all__ = ["CallMade", "CaseResult", "Fake", "Refusal", "Rehearsal", "RouteRun", "run_route"]
