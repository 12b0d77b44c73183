"""No signal to a session vanishes unreported, whatever races with the end of its run."""

from collections import Counter

import pytest

from reins.application.sessions import starting
from reins.infrastructure.inbox import mailbox
from reins.workers.code.execution import Execution

from .planting import alter_batches, first_breach
from .sessions import ANSWERED, ONE_RUN, PASSED_ON, TAKEN, simulate_sessions

_SEEDS = 40


def test_no_fault_or_race_breaks_a_session(disk):
    counts = Counter()
    for seed in range(_SEEDS):
        outcome = simulate_sessions(seed, disk)
        assert outcome.error is None, f"-m faults.simulation --sessions --first {seed} --trace"
        counts += outcome.counts
    for event in ("Replied", "SessionLeft", "StartedOver", "BudgetExceeded", "Cancelled"):
        assert counts["event", event], event


def a_commit_does_not_check_who_holds_the_session(patch):
    alter_batches(patch, "holders", lambda rows: [])


def a_run_ends_without_checking_for_mail_again(patch):
    alter_batches(patch, "freed_sessions", lambda rows: [r | {"must_be_empty": 0} for r in rows])


def a_wait_is_not_told_of_mail_that_came_before_it(patch):
    alter_batches(patch, "mail_waits", lambda rows: [])


def the_newest_message_is_taken_first(patch):
    def newest(reader, session_id, after, before_long):
        text = "SELECT number, body FROM reins_mailbox WHERE session_id = :id AND unread_by IS NULL"
        rows = [] if any(after.values()) else sorted(reader.query(text, {"id": session_id}))[-1:]
        return [mailbox.Queued(at, mailbox.unpacked(session_id, body), False) for at, body in rows]

    patch(mailbox, "oldest_by_name", newest)


def the_next_run_is_never_started(patch):
    patch(starting, "_hand_over", lambda *arguments: None)
    a_run_ends_without_checking_for_mail_again(patch)


def a_retried_function_replies_again(patch):
    real = Execution._look_ahead

    def look_ahead(execution, events):
        return real(execution, [event for event in events if event.type != "Replied"])

    patch(Execution, "_look_ahead", look_ahead)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("plant", "invariant"),
    [
        (a_commit_does_not_check_who_holds_the_session, ONE_RUN),
        (a_run_ends_without_checking_for_mail_again, PASSED_ON),
        (the_next_run_is_never_started, PASSED_ON),
        (a_wait_is_not_told_of_mail_that_came_before_it, TAKEN),
        (the_newest_message_is_taken_first, TAKEN),
        (a_retried_function_replies_again, ANSWERED),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_bug_is_caught(disk, monkeypatch, plant, invariant):
    plant(monkeypatch.setattr)
    seed = first_breach(simulate_sessions, disk, plant, invariant)

    monkeypatch.undo()
    assert simulate_sessions(seed, disk).error is None
