"""Where a run goes next, and when."""

import pytest

from reins.domain.definitions.steps.flow import RepeatUntil
from reins.domain.errors import DefinitionError
from reins.domain.events.lifecycle import Completed, Failed
from reins.domain.events.steps import StepCompleted
from reins.domain.scheduling.due_work import CHORE, work_due
from reins.domain.values.state import END

from .vocabulary import START, deadline, delay, dispatched, kinds, limits, step, workflow


def repeat(target, **options):
    return RepeatUntil(
        kind="repeat_until", name="loop", step_name=target, state_key="done", **options
    )


def test_a_result_is_merged_into_the_state_and_may_drop_keys():
    run = dispatched(step("a"), state={"kept": 1, "old": 2})
    run.complete("a", {"new": 3, "_drop": ["old"]})
    assert run.state == {"kept": 1, "new": 3}


def test_a_result_may_name_the_next_step():
    run = dispatched(step("a"), step("b"), step("c"))
    run.complete("a", {"_next_step": "c"})
    assert run.current_step == "c"


def test_a_jump_to_the_end_completes_the_run():
    run = dispatched(step("a"), step("b"))
    assert kinds(run.complete("a", {"_next_step": END})) == [StepCompleted, Completed]


def test_a_jump_to_no_step_fails_the_run_and_stores_nothing():
    run = dispatched(step("a"))
    assert kinds(run.complete("a", {"_next_step": "nowhere", "key": 1})) == [Failed]
    assert run.state == {}


def test_a_loop_goes_back_until_its_key_is_true():
    run = dispatched(step("a"), repeat("a"), step("b"))
    run.complete("a", {"done": False})
    assert run.current_step == "a"
    run.complete("a", {"done": True})
    assert run.current_step == "b"


def test_a_loop_fails_after_its_last_iteration():
    run = dispatched(step("a"), repeat("a", max_iterations=2))
    run.complete("a")
    assert run.status == "running"
    run.complete("a")
    assert run.failure.kind == "max_iterations"


def test_an_endless_loop_is_stopped_by_its_transitions():
    run = dispatched(limits(max_transitions=9), delay(0), repeat("delay"))
    assert run.refusal == ("max_transitions", 9, 10)


def test_an_endless_loop_with_no_limit_goes_back_to_the_queue():
    run = dispatched(delay(0), repeat("delay"))
    assert run.status == "running"
    assert work_due(run.aggregate)[CHORE].due_at == START


def test_a_delay_ends_at_its_time_and_no_sooner():
    run = dispatched(delay(10))
    assert run.wait(9) == []
    assert kinds(run.wait(1)) == [StepCompleted, Completed]


def test_a_run_fails_at_its_deadline_even_with_an_attempt_open():
    run = dispatched(deadline(10), step("a"))
    run.start()
    run.wait(10)
    assert run.failure.kind == "deadline_exceeded"
    assert run.complete("a") == []


def test_a_definition_that_names_a_missing_step_is_refused():
    with pytest.raises(DefinitionError, match="'nowhere', which does not exist"):
        workflow(step("a"), repeat("nowhere")).check_complete()
