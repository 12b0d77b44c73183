"""Finding the handler that kills its process, among those that die with it."""

from types import SimpleNamespace

from reins.domain.commands import attempts
from reins.domain.scheduling.crash_isolation import Isolation

from .vocabulary import dispatched, step


def lost(times, max_attempts=9):
    run = dispatched(step("a", max_attempts=max_attempts))
    for _ in range(times):
        run.start("w1")
        run.do(attempts.lose, "w1")
    return run


def test_an_ordinary_failure_isolates_nothing():
    run = dispatched(step("a"))
    run.fail("a")
    assert run.ticket("a").isolation is Isolation.NONE


def test_tasks_that_were_lost_once_are_tried_again_together():
    isolation = lost(1).ticket("a").isolation
    assert isolation is Isolation.PARTIAL
    assert isolation.may_join(Isolation.PARTIAL)


def test_a_task_that_was_lost_twice_runs_apart_from_other_lost_tasks():
    isolation = lost(2).ticket("a").isolation
    assert [isolation.may_join(other) for other in Isolation] == [True, False, False]


def test_a_lost_task_runs_apart_on_its_last_attempt():
    assert lost(1, max_attempts=2).ticket("a").isolation is Isolation.FULL


def test_an_isolated_task_waits_for_a_worker_with_room():
    assert lost(2).start(neighbours=SimpleNamespace(has_room=lambda _: False)) == []


def test_a_run_that_fails_by_repeated_losses_points_at_its_handler():
    assert "may be killing its process" in lost(2, max_attempts=2).failure.message
