"""The promises, checked by holding the database against the ledger. Each yields its breaches."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from reins import Reins, WorkflowStatus
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying

from . import conversations, followers, shared_budgets
from .workload import KINDS, OTHER_KINDS, TENANT

ALL_KINDS = KINDS | OTHER_KINDS


def differences(app: Reins) -> Iterator[str]:
    """What `reins verify` would report."""
    return map(str, verifying.verify(runtime_of(app).store))


class Audit:
    def __init__(self, app: Reins, notes: dict[str, list], began: datetime) -> None:
        self._app, self._notes, self._began = app, notes, began
        self.runs = {row.id: app.workflow_status(row.id) for row in app.list_workflows()}
        self._events = defaultdict(list)
        self._log = list(app.events())
        for logged in self._log:
            self._events[logged.run_id].append(logged.event)
        self.event_counts = Counter(e.type for events in self._events.values() for e in events)
        self.attempts_lost = sum(
            event.type == "AttemptFailed" and event.failure.error_type == "WorkerLost"
            for events in self._events.values()
            for event in events
        )
        self._stack = shared_budgets.Audit(app, self._named("stacked"))
        self._calls = defaultdict(list)
        for run_id, *call in notes["call"]:
            self._calls[run_id].append(call)

    def breaches(self) -> Iterator[str]:
        for check in (
            self.no_acknowledged_dispatch_is_lost,
            self.each_key_has_one_run,
            self.each_signal_is_recorded_once,
            self.each_result_is_recorded_once,
            self.each_message_is_taken_once_in_order_by_one_run,
            self.readers_end_with_the_successful_text,
            self.no_budget_is_passed,
            self.each_warning_comes_once,
            self.each_top_up_counts_once,
            self.the_books_balance,
            self.every_run_ends_as_it_should,
            self.every_history_replays,
            self.a_reader_sees_exactly_the_log,
            self.projections_equal_the_replay,
        ):
            yield from (f"{check.__name__.replace('_', ' ')}: {breach}" for breach in check())

    def no_acknowledged_dispatch_is_lost(self) -> Iterator[str]:
        for label, run_id in self._notes["keyed"] + self._notes["unkeyed"]:
            run = self.runs.get(run_id)
            if not run or label not in (run.idempotency_key, run.state.get("nonce")):
                yield f"{label} was given the run {run_id}"
        for run_id in self._calls.keys() - self.runs.keys():
            yield f"a handler ran for {run_id}, which does not exist"

    def each_key_has_one_run(self) -> Iterator[str]:
        labels = Counter(
            run.idempotency_key or run.state.get("nonce") for run in self.runs.values()
        )
        yield from (f"{label} has {n}" for label, n in labels.items() if label and n > 1)
        children = Counter(run.parent_id for run in self.runs.values())
        for run in self._named("family"):
            if children[run.id] != 3:
                yield f"{run.id} has {children[run.id]} children"

    def each_signal_is_recorded_once(self) -> Iterator[str]:
        asides = Counter()
        for run in self.runs.values():
            signals = [event for event in self._events[run.id] if event.type == "Signaled"]
            asides.update((run.id, each.payload) for each in signals if each.name == "aside")
            sent = list(range(ALL_KINDS[run.name].signals))
            recorded = [each.payload for each in signals if each.name == "mail"]
            used = [run.state.get(f"mail{index}") for index in sent]
            if not sent == recorded == used:
                yield f"{run.id} was sent {sent}, recorded {recorded} and used {used}"
        for aside in {*asides, *map(tuple, self._notes["aside"])}:
            if asides[aside] != 1:
                yield f"{aside} was recorded {asides[aside]} times"

    def each_result_is_recorded_once(self) -> Iterator[str]:
        for run in self.runs.values():
            trail, calls = run.state.get("trail", []), self._calls[run.id]
            latest = {key: token for key, _, _, token in sorted(calls, key=lambda call: call[1])}
            if len({(key, attempt) for key, attempt, _, _ in calls}) < len(calls):
                yield f"{run.id} had one attempt called twice"
            if len({*trail}) < len(trail) or not {*trail} <= {*latest.values()}:
                yield f"{run.id} holds a result twice, or that of an attempt that was closed"
            if not {seen for _, _, seen, _ in calls} <= {None, *trail}:
                yield f"{run.id} had a handler called on a result that is not recorded"
            if (length := ALL_KINDS[run.name].trail) and not len(trail) == len(latest) == length:
                yield f"{run.id} ran {len(latest)} steps and recorded {len(trail)}, not {length}"

    def each_message_is_taken_once_in_order_by_one_run(self) -> Iterator[str]:
        return conversations.breaches(self._app, self._notes["said"])

    def readers_end_with_the_successful_text(self) -> Iterator[str]:
        late = [
            (run.id, "".join(str(chunk.value) for chunk in self._app.stream(run.id)))
            for run in self._named("narration")
            if run.status.has_ended
        ]
        for run_id, text in self._notes["screen"] + late:
            if text != (due := "".join(self.runs[run_id].state["trail"])):
                yield f"a reader of {run_id} has {text}, not {due}"

    def no_budget_is_passed(self) -> Iterator[str]:
        paid = Counter()
        for run_id, price in self._notes["paid"]:
            paid[run_id] += price
        for run in self.runs.values():
            budget, spent = run.budget, paid[run.id] + len(run.state.get("trail", []))
            if spent > budget["cost_units"]:
                yield f"{run.id} spent {spent}, and was charged {budget['cost_units']}"
            for limit in filter(lambda name: name.startswith("max_"), budget):
                if budget[limit.removeprefix("max_")] > budget[limit]:
                    yield f"{run.id} passed {limit}: {budget}"
        tenant = self._app.shared_budget(TENANT)
        charged = sum(run.budget["cost_units"] for run in self._named("metered"))
        if not charged == tenant.cost_units <= tenant.max_cost_units or tenant.in_flight:
            yield f"runs were charged {charged} under {tenant}"
        yield from self._stack.passed_limits()

    def each_warning_comes_once(self) -> Iterator[str]:
        return self._stack.wrong_warnings()

    def each_top_up_counts_once(self) -> Iterator[str]:
        return self._stack.wrong_top_ups(self._notes["sold"])

    def the_books_balance(self) -> Iterator[str]:
        charges, by_run, by_hold = (
            {each.id: each for each in self._app.charges()},
            Counter(),
            Counter(),
        )
        for charge in charges.values():
            by_run[charge.run_id] += charge.cost_units
            by_hold[charge.corrects or charge.id] += charge.cost_units
        for run in self.runs.values():
            if by_run[run.id] != run.budget["cost_units"]:
                yield f"{run.id} has charges of {by_run[run.id]}, and {run.budget}"
        sums = {row.keys[0]: row.cost_units for row in self._app.usage(["shared_budget"])}
        for budget in self._app.list_shared_budgets():
            if not budget.per and sums.get(budget.name, 0) != budget.cost_units:
                yield f"usage has {sums.get(budget.name, 0)} for {budget}"
        corrections = Counter(charge.corrects for charge in charges.values())
        for (hold,) in {*map(tuple, self._notes["corrected"])}:
            if (corrections[hold], str(by_hold[hold])) != (1, charges[hold].labels["price"]):
                yield f"{charges[hold]} has {corrections[hold]} corrections, to {by_hold[hold]}"

    def every_run_ends_as_it_should(self) -> Iterator[str]:
        for run in self.runs.values():
            ending = (run.failure and run.failure.limit) or run.status
            if ending not in ALL_KINDS[run.name].endings:
                yield f"{run.id} ({run.name}) is {ending}: {run.failure or run.pending}"
        undone = {key for (key,) in self._notes["undone"]}
        for run in self._named("saga"):
            if not {call[0] for call in self._calls[run.id]} <= undone:
                yield f"{run.id} has a step that began and was not undone"

    def every_history_replays(self) -> Iterator[str]:
        margin = timedelta(seconds=2)
        earliest, latest = self._began - margin, datetime.now(UTC) + margin
        for run in self.runs.values():
            events = self._events[run.id]
            own = {name: used for name, used in run.budget.items() if not name.startswith("tree_")}
            if self._app.replay(run.id) != replace(run, budget=own):
                yield f"{run.id} replays to another status"
            if [event.version for event in events] != list(range(1, run.event_version + 1)):
                yield f"the log has the events of {run.id} out of order, or with gaps"
            if not all(earliest <= event.timestamp <= latest for event in events):
                yield f"{run.id} has an event that was timed by a skewed clock"

    def a_reader_sees_exactly_the_log(self) -> Iterator[str]:
        return followers.breaches(self._log, self._notes["followed"])

    def projections_equal_the_replay(self) -> Iterator[str]:
        return differences(self._app)

    def _named(self, name: str) -> list[WorkflowStatus]:
        return [run for run in self.runs.values() if run.name == name]
