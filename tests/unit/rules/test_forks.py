"""A fork takes over the first events of another run, and goes its own way from there."""

import pytest

from reins.domain.commands import copying
from reins.domain.errors import RunStateError
from reins.domain.events import replay
from reins.domain.events.lifecycle import Failed
from reins.domain.events.tasks import AttemptFailed
from reins.domain.run.meter_readings import shares
from reins.domain.values.state import Update

from .vocabulary import DrivenRun, dispatched, for_each, kinds, meter, run_id, step


def forked(run, at=None, **state):
    definition, events = run.aggregate.definition, run.history[:at]
    lineage = copying.lineage_of(replay.folded(events, lambda _: definition), (0, 0))
    update = Update.of_data(state, "The state")
    fork = copying.fork(run_id(1), definition, events, lineage, update, run.now)
    return DrivenRun(fork, run.meters)


def test_a_fork_does_only_the_work_that_was_left():
    run = dispatched(step("a"), step("b"))
    version = run.complete("a", {"a": 1})[0].version
    run.complete("b")
    fork = forked(run, version, note=2)
    assert (fork.start(), fork.state) == (["b"], {"a": 1, "note": 2})


def test_a_fork_has_neither_the_key_nor_the_parent_of_its_original():
    fork = forked(dispatched(step("a"), idempotency_key="k", parent_id=run_id(9)))
    assert (fork.idempotency_key, fork.parent_id) == (None, None)


def test_a_fork_inherits_what_was_spent_but_not_what_was_held():
    run = dispatched(step("a", cost=2), step("b"))
    run.complete("a")
    run.hold("b", 5)
    assert forked(run).spent == 2


def test_a_shared_budget_is_not_charged_again_for_the_copied_steps():
    acme = {"routing": {"charge_to": "acme"}, "meters": {"shared_budget:acme": meter(10)}}
    run = dispatched(step("a", cost=2), step("b", cost=3), **acme)
    run.complete("a")
    fork = forked(run)
    fork.complete("b")
    assert shares(fork.aggregate)["shared_budget:acme"].spent == 3


def test_a_fork_keeps_finished_items_unless_their_list_is_changed():
    run = dispatched(for_each(), state={"items": [1, 2]})
    run.complete(0)
    assert forked(run).start() == [1]
    assert forked(run, items=[3, 4]).start() == [0, 1]


def test_a_fork_does_not_undo_what_its_original_did():
    run = dispatched(step("a", undo="undo a"), step("b"))
    run.complete("a")
    assert kinds(forked(run).give_up("b")) == [AttemptFailed, Failed]


def test_a_run_cannot_be_forked_once_it_has_begun_to_undo():
    run = dispatched(step("a", undo="undo a"))
    run.give_up("a")
    with pytest.raises(RunStateError, match="Fork it at an earlier one"):
        forked(run)
