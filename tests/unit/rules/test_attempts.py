"""Attempts, and their retries. Only the open attempt's word counts."""

from reins.domain.commands import attempts, controls
from reins.domain.events.lifecycle import Failed
from reins.domain.events.steps import StepCompleted
from reins.domain.events.tasks import AttemptFailed
from reins.domain.values.state import Update

from .vocabulary import call, dispatched, kinds, limits, parallel, step


def test_a_task_has_one_open_attempt_at_a_time():
    run = dispatched(step("a"))
    assert (run.start("w1"), run.start("w2")) == (["a"], [])


def test_a_worker_starts_only_handlers_that_it_has():
    assert dispatched(parallel("a", "b")).start(handlers={"b"}) == ["b"]


def test_a_failed_attempt_is_tried_again_when_its_backoff_is_over():
    run = dispatched(step("a", backoff=(10,)))
    run.fail("a")
    run.wait(9)
    assert run.start() == []
    run.wait(1)
    assert run.start() == ["a"]


def test_the_last_backoff_is_used_for_all_later_attempts():
    task = call("a", backoff=(1, 5))
    assert [task.backoff_seconds(failures, "key") for failures in (1, 2, 3)] == [1, 5, 5]


def test_the_default_backoff_doubles_up_to_five_minutes_with_jitter():
    task = call("a", backoff=None)
    for failures, longest in (1, 1), (2, 2), (3, 4), (5000, 300):
        assert longest / 2 <= task.backoff_seconds(failures, "key") <= longest
    assert task.backoff_seconds(1, "key") != task.backoff_seconds(1, "other")


def test_the_run_fails_with_its_last_attempt():
    run = dispatched(step("a", max_attempts=2))
    assert kinds(run.fail("a")) == [AttemptFailed]
    assert kinds(run.fail("a")) == [AttemptFailed, Failed]


def test_an_error_that_no_retry_can_help_fails_the_run_at_once():
    assert kinds(dispatched(step("a")).give_up("a")) == [AttemptFailed, Failed]


def test_a_step_is_charged_once_however_many_attempts_it_takes():
    run = dispatched(limits(max_cost_units=2), step("a", cost=2))
    run.fail("a")
    run.complete("a")
    assert (run.status, run.spent) == ("completed", 2)


def test_a_deferred_attempt_does_not_count():
    run = dispatched(step("a", max_attempts=1))
    run.do(attempts.defer, run.ticket("a"), 30)
    assert run.start() == []
    run.wait(30)
    assert (run.start(), run.pending.attempt) == (["a"], 1)


def test_the_result_of_a_superseded_attempt_is_ignored():
    run = dispatched(step("a"))
    stale = run.ticket("a")
    run.do(attempts.lose, "w1")
    run.start("w2")
    assert run.do(attempts.succeed, stale, Update()) == []


def test_a_lost_workers_task_is_tried_again_without_backoff():
    run = dispatched(step("a", backoff=(60,)))
    run.start("w1")
    run.do(attempts.lose, "w1")
    assert (run.start("w2"), run.pending.attempt) == (["a"], 2)


def test_losing_one_worker_spares_the_attempts_of_another():
    run = dispatched(parallel("a", "b"))
    run.start("w1", slots=1)
    run.start("w2")
    assert [event.index for event in run.do(attempts.lose, "w2")] == [1]


def test_a_start_in_the_same_commit_as_the_previous_result_needs_no_event():
    run = dispatched(step("a"), step("b"))
    ticket = run.ticket("a")

    def complete_and_go_on(aggregate):
        attempts.succeed(aggregate, ticket, Update())
        attempts.start(aggregate, "w1", {"b"}, 1, run.readings())

    assert kinds(run.do(complete_and_go_on)) == [StepCompleted]
    assert run.pending.worker == "w1"


def test_an_operators_retry_gives_the_failed_step_its_attempts_back():
    run = dispatched(step("a"), step("b", max_attempts=1))
    run.complete("a")
    run.fail("b")
    run.do(controls.retry, "")
    assert (run.start(), run.pending.attempt) == (["b"], 1)
