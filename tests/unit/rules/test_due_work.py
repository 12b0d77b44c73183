"""What a run needs from workers, and which workers may take it."""

from reins.domain.commands import code, controls
from reins.domain.scheduling.due_work import ANY_WORKER, CHORE, LEASE, Capabilities, work_due

from .vocabulary import AS_CODE, after, deadline, delay, dispatched, step, wait_for


def due(run):
    return work_due(run.aggregate)


def test_a_step_is_due_at_once_for_workers_that_have_its_handler_and_queue():
    (work,) = due(dispatched(step("a"), routing={"queue": "gpu"})).values()
    assert work.due_at is None
    assert Capabilities("w1", {"a"}, set()).can_take(work.lane)
    assert not Capabilities("w1", {"b"}, set()).can_take(work.lane)
    assert not Capabilities("w1", {"a"}, set(), queues={"cpu"}).can_take(work.lane)


def test_a_running_attempt_leaves_only_its_workers_lease():
    run = dispatched(step("a"))
    run.start("w1")
    assert list(due(run)) == [f"{LEASE}w1"]


def test_a_retry_is_due_when_its_backoff_is_over():
    run = dispatched(step("a", backoff=(10,)))
    run.fail("a")
    assert [work.due_at for work in due(run).values()] == [after(10)]


def test_any_worker_may_see_to_the_sooner_of_a_timer_and_the_deadline():
    assert due(dispatched(deadline(5), delay(9))) == {CHORE: (ANY_WORKER, after(5))}
    assert due(dispatched(deadline(9), delay(5))) == {CHORE: (ANY_WORKER, after(5))}


def test_a_run_that_waits_for_a_signal_or_has_ended_needs_no_worker():
    assert due(dispatched(wait_for("go"))) == due(dispatched(deadline(5), delay(0))) == {}


def test_a_paused_run_needs_a_worker_only_for_its_deadline():
    run = dispatched(deadline(5), step("a"))
    run.do(controls.pause, "")
    assert list(due(run)) == [CHORE]


def test_a_worker_whose_code_does_not_fit_is_not_offered_the_run_again():
    run = dispatched(AS_CODE)
    run.do(code.block, "old", "a", "b")
    (work,), codes = due(run).values(), {run.aggregate.definition.code_key}
    assert not Capabilities("old", set(), codes).can_take(work.lane)
    assert Capabilities("new", set(), codes).can_take(work.lane)
