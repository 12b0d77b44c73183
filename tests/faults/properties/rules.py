"""What must be true of any world, whatever has happened in it."""

from dataclasses import replace

import cbor2

_USAGE = {
    "max_transitions": "transitions",
    "max_cost_units": "cost_units",
    "max_started_workflows": "started_workflows",
    "max_state_bytes": "public_state_bytes",
}


def no_budget_is_passed(world, statuses):
    assert world.ledger.breaches == []
    for status in statuses:
        account, used = world.account(status), status.budget
        _within(status, account.limits)
        assert used["started_workflows"] == sum(s.parent_id == status.id for s in statuses)
        if status.status == "completed":
            assert used["cost_units"] >= account.cost_units
            assert used["cost_units"] == account.cost_units or not account.is_exact
    limits = world.account(statuses[0]).limits
    cost_units = sum(status.budget["cost_units"] for status in statuses)
    assert cost_units <= limits.get("max_tree_cost_units", cost_units)
    assert cost_units <= (world.scenario.shared_budget or cost_units)
    assert len(statuses) - 1 <= limits.get("max_tree_workflows", len(statuses))


def nothing_is_stuck(world, statuses, idle_since):
    """With the workers idle, each unfinished run waits for something that is still to come."""
    unfinished = {status.id: status for status in statuses if not status.status.has_ended}
    for status in unfinished.values():
        pending = status.pending
        assert pending is not None
        if pending.kind == "workflows":
            assert pending.workflow_ids
            assert unfinished.keys() >= {*pending.workflow_ids}, pending
        elif not (world.is_queue_paused and pending.handler):
            assert pending.kind in ("signal", "decision", "timer", "retry", "paused"), pending
            assert pending.until is None or pending.until > idle_since, pending


def a_cancellation_reaches_every_descendant(statuses):
    cancelled = set()
    for status in statuses:
        if status.parent_id in cancelled:
            assert status.status.has_ended or status.failure, status
        if status.parent_id in cancelled or status.status == "cancelled":
            cancelled.add(status.id)


def what_was_started_is_undone(world, status):
    """An attempt may be opened and then cancelled unseen, so more may be undone than began."""
    account = world.account(status)
    if status.status == "completed":
        assert not account.undone
    else:
        began = [*account.to_undo]
        assert [key for key in account.undone if key in began] == began[::-1]


def replay_agrees(world, status, seen):
    """`seen` has the live statuses that the run has shown, by event version."""
    transitions = 0
    for event in world.app.history(status.id):
        replayed = world.app.replay(status.id, at=event.version)
        transitions += event.type == "StepCompleted"
        assert (replayed.event_version, replayed.budget["transitions"]) == (
            event.version,
            transitions,
        )
        _within(replayed, replayed.budget)
        if event.version in seen:
            assert replayed == _without_tree_usage(seen[event.version])
    assert world.app.replay(status.id) == _without_tree_usage(status)


def _within(status, limits):
    assert status.budget["public_state_bytes"] == len(cbor2.dumps(status.state))
    for limit, usage in _USAGE.items():
        assert status.budget[usage] <= limits.get(limit, status.budget[usage]), status


def _without_tree_usage(status):
    return replace(status, budget={k: v for k, v in status.budget.items() if k[:5] != "tree_"})
