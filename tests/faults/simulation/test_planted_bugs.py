"""The simulator can fail: each of these bugs is planted in turn, and must be caught."""

import pytest

from reins import DatabaseUnavailableError
from reins.application.commands import topping_up
from reins.domain.budgets import deadlocks
from reins.domain.budgets.budget import Budget
from reins.domain.budgets.ledger import run_and_number
from reins.domain.budgets.lines import Line
from reins.domain.commands import attempts, charges, corrections
from reins.domain.definitions.call import Call
from reins.domain.definitions.steps.gathering import Gathering
from reins.domain.events import EVENT_TYPES
from reins.domain.values import ids
from reins.infrastructure.chunks import writer as chunk_writer
from reins.infrastructure.commit.writer import Writer
from reins.infrastructure.event_log import snapshots
from reins.infrastructure.ledger.postings import Book
from reins.infrastructure.maintenance import budget_periods
from reins.infrastructure.projections import work_queue
from reins.infrastructure.sqlite import batches, claims
from reins.workers.engine.claims import Claims
from reins.workers.engine.line_watch import LineWatch

from .invoices import BALANCED, CORRECTED
from .observer import DURABLE, ONCE
from .planting import alter_batches, first_breach
from .real_spending import BOUNDED
from .reckoning import FINISHES, KEPT, PROJECTIONS, REPLAYS
from .seeds import simulate
from .shared_budgets import ALL_OR_NONE, BUDGETS, TOPPED_UP, WARNED
from .streams import RESUMES, TEXT
from .tenants import LIMITS, RELEASED, SERVED_IN_TURN
from .turns import IN_TURN, WOKEN
from .world import World


def a_late_result_is_not_fenced(patch):
    def open_step_run(run, ticket):
        visit = run.progress.step_runs.get(ticket.visit)
        return visit if visit and ticket.task in visit.running else None

    patch(attempts, "open_step_run", open_step_run)


def cost_is_checked_only_after_the_work(patch):
    patch(Budget, "admit", lambda budget, work: budget.require("max_cost_units", budget.cost_units))
    patch(Budget, "has_room", lambda budget, cost_units: True)


def a_failure_is_free_unless_code_can_catch_it(patch):
    patch(Gathering, "tolerates_failures", lambda step: False)


def a_child_pays_only_for_its_results(patch):
    patch(charges, "pays_for_every_call", lambda run, step_run: False)


def a_commit_does_not_check_shared_limits_again(patch):
    alter_batches(patch, "draws", lambda rows: [row | {"must_fit": None} for row in rows])


def a_resent_write_is_not_recognised(patch):
    patch(Writer, "_has_landed", lambda writer, write: False)


def a_lost_commit_is_taken_for_done(patch):
    real = Writer._try

    def optimistic(writer, writes):
        try:
            return real(writer, writes)
        except DatabaseUnavailableError:
            return []

    patch(Writer, "_try", optimistic)


def a_parent_misses_the_end_of_its_child(patch):
    patch(work_queue, "watch", lambda write, run, child_ids: None)


def a_snapshot_loses_count(patch):
    real = snapshots.take

    def take(run):
        run = run.copy()
        run.progress.budget.transitions = 0
        return real(run)

    patch(snapshots, "take", take)


def a_summary_misses_a_pause(patch):
    alter_batches(patch, "changed_runs", lambda rows: [r for r in rows if r["status"] != "paused"])


def a_correction_forgets_the_one_before(patch):
    real = corrections.correct

    def correct(run, charge, overrun, *rest):
        earlier = run.progress.corrections.get(run_and_number(charge.id)[1], 0)
        real(run, charge, overrun - earlier, *rest)

    patch(corrections, "correct", correct)


def a_correction_reopens_a_closed_period(patch):
    patch(budget_periods, "has_closed", lambda *_: False)


def the_ledger_misses_estimates(patch):
    real = Book.post

    def post(book, stream_id, account, posting):
        real(
            book,
            stream_id,
            account,
            posting._replace(cost_units=0) if posting.estimated else posting,
        )

    patch(Book, "post", post)


def a_draw_misses_one_budget_of_a_stack(patch):
    alter_batches(patch, "draws", lambda rows: [r for r in rows if "user:2" not in r["meter"]])


def a_commit_does_not_check_a_warnings_premise(patch):
    alter_batches(patch, "premises", lambda rows: [])


def a_warning_is_not_remembered(patch):
    patch(ids, "stream_id", _fresh_streams("warning"))


def a_top_ups_key_is_not_remembered(patch):
    patch(ids, "stream_id", _fresh_streams("top_up"))


def a_top_up_does_not_find_the_stopped_runs(patch):
    alter_batches(patch, "top_ups", lambda rows: [row | {"slot": "chore"} for row in rows])


def _fresh_streams(of_kind):
    """The product's own `secrets` is the one that follows the seed."""
    real = ids.stream_id

    def stream_id(kind, name):
        return real(kind, f"{name} {topping_up.secrets.token_hex(8)}" if kind == of_kind else name)

    return stream_id


def a_closed_attempt_keeps_its_text(patch):
    alter_batches(patch, "discarded", lambda rows: [])


def an_attempt_is_not_checked_before_its_first_chunk(patch):
    patch(chunk_writer, "_CLOSING_NO_ATTEMPT", {kind.TOPIC for kind in EVENT_TYPES})


def a_failure_takes_its_checkpoint_with_it(patch):
    real = chunk_writer.ChunkWriter.end

    def end(writer, emitter, then, *, has_succeeded):
        emitter.checkpoint = emitter.checkpoint if has_succeeded else None
        real(writer, emitter, then, has_succeeded=has_succeeded)

    patch(chunk_writer.ChunkWriter, "end", end)


def a_hold_ignores_the_line(patch):
    patch(World, "crowded_share", 1)
    patch(Line, "admits", lambda line, amount, room, asked_at, run_id: amount <= room.now)


def a_waiting_hold_is_not_called(patch):
    patch(World, "crowded_share", 1)
    patch(LineWatch, "_can_go", lambda watch, name, outline: [])


def nobody_gives_way_in_a_deadlock(patch):
    patch(World, "crowded_share", 1)
    patch(deadlocks, "way_out", lambda meter, crowd_at: None)


def a_hold_stays_in_line_after_its_wait(patch):
    patch(World, "crowded_share", 1)
    alter_batches(patch, "ended_waits", lambda rows: [])


def claims_forget_whom_they_served_last(patch):
    patch(World, "fan_out_share", 1)
    patch(claims, "_STATEMENTS", claims._STATEMENTS | {"rotate": "SELECT 1"})


def a_run_keeps_its_slots_from_other_tenants(patch):
    patch(World, "fan_out_share", 1)
    patch(Claims, "has_rival", lambda claims, routing: False)


def freed_room_wakes_nobody(patch):
    kept = [each for each in batches._APPLY if each[0] != "draws" or "waitlists" not in each[1]]
    patch(batches, "_APPLY", kept)


def a_look_overwrites_a_later_wake_up(patch):
    blind = claims._STATEMENTS["end_look"].replace("WHEN looker = :worker", "WHEN true")
    patch(claims, "_STATEMENTS", claims._STATEMENTS | {"end_look": blind})


def a_tenants_limit_is_one_too_high(patch):
    real = Call.gates

    def gates(call, tenant):
        limit = call.tenant_concurrency_limit
        return real(call.model_copy(update={"tenant_concurrency_limit": limit and 2}), tenant)

    patch(Call, "gates", gates)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("plant", "invariant"),
    [
        (a_late_result_is_not_fenced, ONCE),
        (cost_is_checked_only_after_the_work, BUDGETS),
        (a_failure_is_free_unless_code_can_catch_it, BOUNDED),
        (a_child_pays_only_for_its_results, BOUNDED),
        (a_commit_does_not_check_shared_limits_again, BUDGETS),
        (a_draw_misses_one_budget_of_a_stack, ALL_OR_NONE),
        (a_commit_does_not_check_a_warnings_premise, WARNED),
        (a_warning_is_not_remembered, WARNED),
        (a_top_ups_key_is_not_remembered, TOPPED_UP),
        (a_top_up_does_not_find_the_stopped_runs, TOPPED_UP),
        (a_resent_write_is_not_recognised, KEPT),
        (a_lost_commit_is_taken_for_done, DURABLE),
        (a_parent_misses_the_end_of_its_child, FINISHES),
        (a_snapshot_loses_count, REPLAYS),
        (a_summary_misses_a_pause, PROJECTIONS),
        (a_closed_attempt_keeps_its_text, TEXT),
        (an_attempt_is_not_checked_before_its_first_chunk, TEXT),
        (a_failure_takes_its_checkpoint_with_it, RESUMES),
        (a_correction_forgets_the_one_before, CORRECTED),
        (a_correction_reopens_a_closed_period, CORRECTED),
        (the_ledger_misses_estimates, BALANCED),
        (a_hold_ignores_the_line, IN_TURN),
        (a_waiting_hold_is_not_called, WOKEN),
        (nobody_gives_way_in_a_deadlock, FINISHES),
        (a_hold_stays_in_line_after_its_wait, PROJECTIONS),
        (claims_forget_whom_they_served_last, SERVED_IN_TURN),
        (a_run_keeps_its_slots_from_other_tenants, SERVED_IN_TURN),
        (freed_room_wakes_nobody, RELEASED),
        (a_look_overwrites_a_later_wake_up, RELEASED),
        (a_tenants_limit_is_one_too_high, LIMITS),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_bug_is_caught(disk, monkeypatch, plant, invariant):
    plant(monkeypatch.setattr)
    seed = first_breach(simulate, disk, plant, invariant)

    monkeypatch.undo()
    assert simulate(seed, disk).error is None
