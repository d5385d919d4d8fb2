"""A short run of the simulation, and proof that it can fail: each fix that is taken out must be found."""

import logging
from types import SimpleNamespace

import pytest
from attrs import evolve

from recloser.actors.engine import effect_ledger, journal_tree, plant_state, rewind, signals, timers, undo
from recloser.actors.engine.cache_access import CacheAccess
from recloser.actors.engine.journal import Journal
from recloser.actors.engine.redrive import refusal
from recloser.actors.model.entries import EffectResult, Processed, StateWritten, StepRequest
from recloser.actors.scheduler.endings import Endings
from recloser.actors.scheduler.operations import Operations
from recloser.actors.scheduler.schedules import Schedules
from recloser.actors.segments import cache
from recloser.actors.segments.branch_runner import BranchRunner
from recloser.actors.segments.do_try import DoTry
from recloser.actors.segments.recipient_list import RecipientList
from recloser.ports.store.pruning import Pruner
from tests.simulation.history import try_seeds
from tests.simulation.node import Node

HISTORIES = 1000


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.ERROR, "recloser")


def test_every_promise_holds_in_every_history():
    seen = try_seeds(range(HISTORIES))
    print(dict(seen))
    faults = "crash", "deploy", "redrive", "cancel", "resolve", "reload", "shadow", "restores", "restart", "pause"
    commands = "redrives of the rest", "undos skipped", "cases pruned", "resubmit", "plants added back"
    steps = "ticks", "recipients", "streamed items", "stale entries", "reads after an invalidation"
    endings = "completed", "failed", "stopped", "cancelled"
    assert not [kind for kind in faults + commands + steps + endings if seen[kind] < HISTORIES / 100]


def requests_unchecked(patch):
    patch(StepRequest, "matches", lambda *_: True)


def process_runs_again_on_a_resume(patch):
    recall = Journal.recall
    patch(Journal, "recall", lambda self, kind, *rest: None if kind is Processed else recall(self, kind, *rest))
    requests_unchecked(patch)


def not_a_commit(patch, is_meant):
    facts_of = journal_tree.JournalTree._facts_of

    def faulty(self, entry):
        return journal_tree.Facts(True, may_change=True) if is_meant(entry.data) else facts_of(self, entry)

    patch(journal_tree.JournalTree, "_facts_of", faulty)


def a_redrive_repeats_state_writes(patch):
    not_a_commit(patch, lambda data: isinstance(data, StateWritten))


def an_answer_from_the_ledger_stands_and_pins_nothing(patch):
    def from_ledger(data):
        return isinstance(data, EffectResult) and data.source == "ledger" and data.kind == "ok"

    stands = rewind._stands
    not_a_commit(patch, from_ledger)
    patch(
        rewind,
        "_stands",
        lambda note, node: (
            stands(note, node)
            or (note.kind is EffectResult and not note.facts.has_open_failure and not node.facts.has_intent)
        ),
    )
    requests_unchecked(patch)


def a_forced_cancel_counts_as_sent(patch):
    release = effect_ledger.KeyClaim.release

    def faulty(self, result, **known):
        return release(self, result or EffectResult("pay", 0, 0, "ok"), **known)

    patch(effect_ledger.KeyClaim, "release", faulty)


def a_redrive_overlooks_what_a_catch_committed(patch):
    pins = journal_tree.StepNode.pins.fget
    patch(journal_tree.StepNode, "pins", property(lambda node: node.role != "fallback" and pins(node)))


def a_state_write_undoes_another(patch):
    patch(plant_state, "digest", lambda value: b"")


def a_signal_stays_in_its_mailbox(patch):
    take = signals._take

    def peek(mailbox, name, due_ms):
        return take(SimpleNamespace(get=mailbox.get, put=lambda *_: None, delete=lambda _: None), name, due_ms)

    patch(signals, "_take", peek)


def the_first_step_is_never_undone(patch):
    pending = undo.UndoStack.pending
    patch(undo.UndoStack, "pending", lambda self, path, first: pending(self, path, max(first, 1)))


def a_resume_ends_a_sleep(patch):
    sleep = timers.sleep

    async def unless_begun(scope, path, ms, **keys):
        if not scope.run.journal.recall(timers.Timer, path):
            await sleep(scope, path, ms, **keys)

    patch(timers, "sleep", unless_begun)


def a_cancel_skips_finally(patch):
    run_finally = DoTry._finally

    async def faulty(self, exchange, context, path):
        return None if context.is_cut_short else await run_finally(self, exchange, context, path)

    patch(DoTry, "_finally", faulty)


def a_redrive_of_the_rest_is_forced(patch):
    redrive = Operations._redrive

    def faulty(self, ask, order):
        needs_rest = refusal(self._to_change(order.case_id)) and order.rest
        redrive(self, ask, evolve(order, force=True) if needs_rest else order)

    patch(Operations, "_redrive", faulty)


def a_cancel_unwinds_though_told_not_to(patch):
    patch(Endings, "cancel_at_once", Endings.cancel)


def a_removed_plant_runs_on(patch):
    reload = Node.reload
    patch(Node, "reload", lambda self, conf: conf.plants["acme"].gone or reload(self, conf))


def a_schedule_forgets_its_last_tick(patch):
    patch(Schedules, "_last_tick_ms", lambda self, *_: self._plant.host.clock.wall_ms())


def a_prune_takes_any_final_case(patch):
    prune = Pruner.prune
    patch(Pruner, "prune", lambda self, older_than_ms, within_s: prune(self, 0, within_s))


def a_prune_takes_the_intake_key(patch):
    patch(Pruner, "_note_ending", lambda self, case: self._store.table("intake").delete(case.intake_key))


def only_the_first_recipient_is_called(patch):
    branches = RecipientList.branches
    patch(RecipientList, "branches", lambda *given: evolve(branches(*given), count=1))


def a_resumed_stream_drops_its_unfinished_items(patch):
    resume = BranchRunner._resume

    def faulty(self):
        resume(self)
        if self._branches.count is None:
            self._resumed.clear()

    patch(BranchRunner, "_resume", faulty)


def a_stale_entry_may_be_of_any_age(patch):
    peek = cache._peek
    patch(cache, "_peek", lambda key, max_age_ms, *rest: peek(key, 0, *rest))


def an_invalidation_removes_nothing(patch):
    patch(CacheAccess, "invalidate", lambda *_: None)


@pytest.mark.parametrize(
    ("take_out_a_fix", "found"),
    [
        (process_runs_again_on_a_resume, "another's reply|a second key|never received"),
        (a_redrive_repeats_state_writes, "a state write happened twice"),
        (an_answer_from_the_ledger_stands_and_pins_nothing, "another's reply|never received"),
        (a_forced_cancel_counts_as_sent, "taken as sent, and never received"),
        (a_redrive_overlooks_what_a_catch_committed, "sent after its fallback had acted"),
        (a_state_write_undoes_another, "its state write is lost"),
        (a_cancel_skips_finally, "finally .* did not run"),
        (a_signal_stays_in_its_mailbox, "a signal is lost or doubled|used twice"),
        (the_first_step_is_never_undone, "an undo was skipped"),
        (a_resume_ends_a_sleep, "a timer was early"),
        (a_redrive_of_the_rest_is_forced, "sent after its fallback had acted"),
        (a_cancel_unwinds_though_told_not_to, "cancelled with `skip_undo`"),
        (a_removed_plant_runs_on, "a plant that was removed called"),
        (a_schedule_forgets_its_last_tick, "a tick was missed"),
        (a_prune_takes_any_final_case, "pruned, and not old"),
        (a_prune_takes_the_intake_key, "a second case|sent again"),
        (only_the_first_recipient_is_called, "gave only"),
        (a_resumed_stream_drops_its_unfinished_items, "a stream of .* counted"),
        (a_stale_entry_may_be_of_any_age, "the cache served an entry that was"),
        (an_invalidation_removes_nothing, "the cache served what was invalidated"),
    ],
)
def test_the_simulation_finds_a_fix_that_is_taken_out(take_out_a_fix, found, monkeypatch):
    take_out_a_fix(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=found) as caught:
        try_seeds(range(5000))
    print(str(caught.value)[:100])
