"""A run with many open steps looks them up in an index, which must change no answer."""

from contextlib import suppress
from datetime import timedelta
from random import Random

import pytest

from reins.domain.commands import attempts, code, controls, progression, signals
from reins.domain.definitions.steps.signals import WaitForDecision, WaitForSignals
from reins.domain.errors import ReinsError
from reins.domain.failure import Failure
from reins.domain.run import aggregate
from reins.domain.run.meter_readings import shares
from reins.domain.run.status_report import status_of
from reins.domain.run.step_index import IndexedStepRuns
from reins.domain.run.step_runs import StepRuns
from reins.domain.run.waits import waits
from reins.domain.scheduling import timeline
from reins.domain.scheduling.due_work import work_due
from reins.domain.values import codec
from reins.domain.values.state import Update

from .vocabulary import AS_CODE, delay, dispatched, for_each, limits, step, wait_for

HANDLERS = {"a", "b", "each"}
ONE = codec.encode(1, "It")


def some_step(dice):
    timeout, mode = dice.choice([None, 2, 30]), dice.choice(["all", "any"])
    both = {"kind": "wait_for_signals", "name": "both", "signals": ("x", "y"), "mode": mode}
    return dice.choice(
        [
            step("a", max_attempts=3, backoff=(dice.choice([0, 3]),)),
            step("b", cost=dice.choice([0, 2, 7]), max_attempts=2),
            for_each(max_attempts=2, mode="best_effort", concurrency=dice.choice([1, None])),
            step("a", concurrency_limit=3),
            delay(dice.choice([0, 2, 5, 40])).model_copy(update={"is_timeout": mode == "any"}),
            WaitForDecision(kind="wait_for_decision", name="gate", timeout=timeout),
            wait_for(dice.choice("xy"), result_key="result", timeout=timeout),
            WaitForSignals(**both, result_key="result", timeout=timeout),
        ]
    )


def some_command(dice, run):
    """One that does the same to any copy of the run."""
    step_runs = [*dict.values(run.progress.step_runs)]
    tickets = [
        attempts.Ticket(each.number, index, task.token)
        for each in step_runs
        for index, task in each.running.items()
    ]
    roll = dice.random()
    if run.has_ended:
        more = {name: 2 * limit for name, limit in run.progress.budget.limits.items()}
        return lambda run: controls.raise_budget(run, more, "")
    if roll < 0.15:
        asked = [(some_step(dice), [0] * dice.randrange(4)) for _ in range(dice.randrange(6))]
        at = run.now - timedelta(seconds=dice.choice([0, 0, 4]))
        return lambda run: [
            code.request(run, each, {"items": codec.encode(items, "It")}, at, "3.12")
            for each, items in asked
        ]
    if roll < 0.25:
        name = dice.choice("xy")
        return lambda run: signals.signal(run, name, ONE, str(roll), 0)
    if roll < 0.28 and step_runs:
        given_up = dice.choice(step_runs)
        return lambda run: code.abandon(run, given_up.number, given_up.step.name)
    if roll < 0.30:
        return lambda run: attempts.lose(run, "w")
    if roll < 0.55 and tickets:
        ticket = dice.choice(tickets)
        is_item = dict.get(run.progress.step_runs, ticket.visit).step.kind == "for_each"
        if roll < 0.40:
            return lambda run: attempts.fail(run, ticket, Failure("step_failed", "a", "It broke."))
        return lambda run: attempts.succeed(
            run, ticket, ONE if is_item else Update({"result": ONE})
        )
    return lambda run: (code.suspend(run), progression.advance(run))


def answers(run):
    gates = [gate.number for gate in signals.open_gates(run)]
    return work_due(run), timeline.next_due(run), shares(run), status_of(run), waits(run), gates


@pytest.mark.parametrize("seed", range(12))
def test_the_index_changes_no_decision(seed, monkeypatch):
    dice = Random(seed)
    driven = dispatched(AS_CODE, limits(max_cost_units=25, max_transitions=30))
    plain, indexed, now, widest = driven.aggregate, driven.aggregate.copy(), driven.now, 0

    def on(run, action, most_unindexed):
        monkeypatch.setattr(aggregate, "MOST_UNINDEXED", most_unindexed)
        with suppress(ReinsError):
            action(run.at(now))
        return run.collect_events()

    def start(run, slots):
        return attempts.start(run, "w", HANDLERS, slots, driven.readings())

    for _ in range(250):
        now += timedelta(seconds=dice.choice([0, 0, 0, 0.1, 2]))
        kept, was = indexed.copy().at(now), answers(indexed.at(now))
        command = some_command(dice, plain.at(now))
        assert on(indexed, command, 0) == on(plain, command, 10**6)
        assert answers(indexed) == answers(plain)
        if dice.random() < 0.3:
            could_start = bool(start(plain.copy().at(now), 1))
            events = on(indexed, lambda run: start(run, 3), 0)
            assert any(event.type != "HeldBack" for event in events) == could_start
            on(plain, lambda run, events=events: [run.fold(each) for each in events], 10**6)
        assert indexed.progress == plain.progress
        assert answers(kept) == was
        indexed = indexed.copy() if dice.random() < 0.3 else indexed
        widest = max(widest, len(plain.progress.step_runs))
    assert (type(plain.progress.step_runs), type(indexed.progress.step_runs)) == (
        StepRuns,
        IndexedStepRuns,
    )
    assert widest > 5


def test_steps_start_in_the_order_that_they_were_asked_for():
    run = dispatched(AS_CODE)
    for name in "aab" * 10:
        run.do(code.request, step(name), {}, run.now, "3.12")
    run.do(attempts.start, "w", HANDLERS, 7, run.readings())
    assert [ticket.visit for ticket in run.answer] == [1, 2, 3, 4, 5, 6, 7]


def test_copies_of_a_run_do_not_share_their_signals():
    first = dispatched(wait_for("never"))
    for number in range(5):
        first.signal("x", number, key=f"key{number}")
    second = first.aggregate.copy()
    for number in (5, 6, 7):
        first.signal("x", number, key=f"key{number}")
        signals.signal(second, "x", codec.encode(-number, "It"), f"other{number}", 0)

    def payloads(run):
        return [codec.decode(each.payload) for each in run.progress.signals.plain()["x"]]

    assert payloads(first.aggregate) == [0, 1, 2, 3, 4, 5, 6, 7]
    assert payloads(second) == [0, 1, 2, 3, 4, -5, -6, -7]
    assert [signals.is_repeat(second, key) for key in ("key4", "key5", "other5")] == [1, 0, 1]
    assert not signals.is_repeat(first.aggregate, "other5")
