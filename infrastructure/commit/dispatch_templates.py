"""Writes for runs that begin alike, filled in from the write of the first.

Most dispatches of a workflow differ only in id, time, key, tags and state. Deciding and projecting
each of them afresh would be a third of a dispatch's cost.
"""

import secrets
from datetime import datetime

from ...domain.budgets.budget import Budget
from ...domain.definitions.steps.handlers import Parallel, Then
from ...domain.definitions.steps.signals import SignalWait
from ...domain.run.aggregate import Run
from ...domain.values import ids
from ...domain.values.state import State
from ..database.writes import Stored, Write
from ..event_log import mapper
from ..event_log.run_repository import Tracked
from ..projections import run_list
from ..tracing import Carrier


def fits(run: Run) -> bool:
    """Whether the way that this new run began depends neither on its state nor on the time."""
    progress = run.progress
    return (
        run.version == 1
        and not (progress.deadline_at or progress.origin.trees)
        and all(
            isinstance(step_run.step, Then | Parallel | SignalWait)
            and not step_run.step.due_at(step_run)
            for step_run in progress.step_runs.values()
        )
    )


class DispatchTemplate:
    def __init__(self, first: Tracked) -> None:
        """`first` must fit, and have no state, key or tags. It is never committed."""
        self._budget = Budget(first.run.progress.budget.limits)
        (event,) = first.save(write := Write())
        self._topic, self._fields = event.TOPIC, mapper.fields_of(event)
        (self._summary,), self._work = write.rows["new_runs"], write.rows["work"]
        self._notices = write.notices
        self._has_one_task = [row["width"] for row in self._work] == [1]

    def fill(
        self,
        state: dict[str, bytes],
        now: datetime,
        key: str | None,
        tags: dict[str, str],
        trace: Carrier | None,
    ) -> Write:
        self._budget.admit_state(State().changed(state, {}, ()).size)
        run_id, at = ids.new_run_id(now, secrets.randbits(62)), now.timestamp()
        own = {"encoded_state": state, "idempotency_key": key, "tags": tags, "trace_context": trace}
        body = mapper.body(
            now, self._fields | {name: value for name, value in own.items() if value}
        )
        write = Write([Stored(run_id, 1, self._topic, body)], notices=self._notices)
        write.is_one_new_run = self._has_one_task and not tags
        write.expect(run_id, 0)
        summary = self._summary | {"id": run_id, "created_at": at, "updated_at": at}
        run_list.introduce(write, summary, key, tags)
        for row in self._work:
            write.rows["work"].append(row | {"id": run_id, "since": at})
        return write
