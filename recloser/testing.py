"""Runs routes in this process, on a fake clock, with fake ports. Everything else is the real runtime."""

from recloser.supervision.rehearsal import CaseResult, Fake, Rehearsal, RouteRun, run_route

__all__ = ["CaseResult", "Fake", "Rehearsal", "RouteRun", "run_route"]
