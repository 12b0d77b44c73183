"""Signals and decisions."""

import pytest

from reins.domain.commands import signals
from reins.domain.definitions.steps.signals import WaitForDecision, WaitForSignals
from reins.domain.errors import BudgetExceededError, PayloadError, RunEndedError, RunStateError
from reins.domain.events.lifecycle import Completed, Signaled
from reins.domain.events.steps import StepCompleted
from reins.domain.values import codec
from reins.domain.values.state import END

from .vocabulary import after, dispatched, kinds, limits, step, wait_for


def wait_for_both(mode):
    return WaitForSignals(kind="wait_for_signals", name="both", signals=("x", "y"), mode=mode)


def decision(name):
    return WaitForDecision(kind="wait_for_decision", name=name)


def decide(run, step=None):
    return run.do(signals.decide, codec.encode("approved", "It"), step, None, 0)


def test_a_signal_ends_its_wait_with_no_worker():
    run = dispatched(wait_for("go"))
    assert kinds(run.signal("go", {"key": 1})) == [Signaled, StepCompleted, Completed]
    assert run.state == {"key": 1}


def test_another_signal_leaves_the_wait_open():
    assert kinds(dispatched(wait_for("go")).signal("other")) == [Signaled]


def test_early_signals_are_kept_and_used_once_each_oldest_first():
    again = wait_for("go", result_key="second").model_copy(update={"name": "again"})
    run = dispatched(step("a"), wait_for("go", result_key="first"), again)
    run.signal("go", 1)
    run.signal("go", 2)
    run.complete("a")
    assert run.state == {"first": 1, "second": 2}


def test_a_signals_key_is_remembered_after_the_signal_was_used():
    run = dispatched(wait_for("go"), step("a"))
    run.signal("go", key="k")
    assert signals.is_repeat(run.aggregate, "k")
    assert not signals.is_repeat(run.aggregate, None)


def test_a_payload_cannot_steer_the_run():
    with pytest.raises(PayloadError, match="reserved"):
        dispatched(wait_for("go")).signal("go", {"_next_step": END})


def test_a_payload_that_breaks_a_budget_is_the_senders_error():
    run = dispatched(limits(max_state_bytes=20), wait_for("go", result_key="heard"))
    with pytest.raises(BudgetExceededError):
        run.signal("go", "x" * 20)


def test_a_wait_that_times_out_fails_the_run():
    run = dispatched(wait_for("go", timeout=10))
    run.wait(10)
    assert run.failure.kind == "signal_timeout"


def test_a_timeout_may_lead_to_another_step():
    run = dispatched(wait_for("go", timeout=10, on_timeout="b"), step("a"), step("b"))
    run.wait(10)
    assert run.current_step == "b"


def test_a_late_signal_is_refused_though_no_worker_has_seen_the_timeout():
    run = dispatched(wait_for("go", timeout=10))
    run.now = after(11)
    with pytest.raises(RunEndedError):
        run.signal("go")


def test_a_wait_for_all_signals_ends_with_the_last():
    run = dispatched(wait_for_both("all"))
    run.signal("y", 2)
    assert run.pending.signals == ("x",)
    run.signal("x", 1)
    assert run.state == {"x": 1, "y": 2}


def test_a_wait_for_any_signal_takes_only_the_oldest():
    run = dispatched(step("a"), wait_for_both("any"))
    run.signal("y", 2)
    run.signal("x", 1)
    run.complete("a")
    assert run.state == {"y": 2}


def test_a_decision_is_never_kept_for_a_later_gate():
    with pytest.raises(RunStateError, match="not waiting for a decision"):
        decide(dispatched(step("a"), decision("review")))


def test_a_decision_that_names_its_gate_cannot_decide_the_next():
    run = dispatched(decision("first"), decision("second"))
    decide(run, "first")
    with pytest.raises(RunStateError, match="at 'second'"):
        decide(run, "first")
