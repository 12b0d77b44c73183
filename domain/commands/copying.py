"""Runs whose first events happened elsewhere: forks of another run, and imports."""

from collections.abc import Sequence
from datetime import datetime

from ..definitions.definition import Definition
from ..errors import RunStateError
from ..events import replay
from ..events.code import StartedOver
from ..events.copies import Forked, Imported
from ..events.lifecycle import CompensationStarted, Dispatched, Retried
from ..run.aggregate import Run, RunEvent
from ..run.origin import Lineage
from ..values.state import Update
from . import progression


def import_run(run: Run, now: datetime, paid_holds: Sequence[int] = ()) -> None:
    """All of the run's events are among its new ones."""
    if not run.has_ended:
        run.at(now).record(Imported, paid_holds=paid_holds)


def as_imported(events: Sequence[RunEvent], at: datetime) -> list[RunEvent]:
    """The history that an import at that time made of these. It charged open holds in full."""
    run_id, version = events[-1].originator_id, events[-1].version + 1
    return [*events, Imported(originator_id=run_id, originator_version=version, timestamp=at)]


def lineage_of(source: Run, descendants: tuple[int, int]) -> Lineage:
    """`descendants` is what the children so far, and theirs, have spent and have started."""
    seed = source.progress.origin.lineage.seed or source.id
    return Lineage(source.id, source.version, seed, *source.progress.inheritance(), *descendants)


def fork(
    run_id: str,
    definition: Definition,
    events: Sequence[RunEvent],
    lineage: Lineage,
    update: Update,
    now: datetime,
) -> Run:
    """All of the fork's events, the copies included, are new ones of the run that is returned."""
    first = events[0]
    assert isinstance(first, Dispatched)
    for event in events:
        if isinstance(event, CompensationStarted):
            raise RunStateError(
                f"Run {lineage.run_id} began to undo its steps at event {event.version}. "
                "Fork it at an earlier one."
            )
    copies: list[RunEvent] = [_start(run_id, first, lineage)]
    copies += [event.model_copy(update={"originator_id": run_id}) for event in events[1:]]
    if definition.code:
        is_inherited = first.lineage is not None and first.lineage.version < lineage.version
        _change_input(copies, update.put, keeps_earlier=is_inherited)
    run = replay.folded(copies, lambda _: definition)
    run.new_events = copies

    progress = run.progress
    progress.budget.admit_state(progress.state.size_after(update))
    taken_back = tuple(progress.failed_step_runs) if progress.failure else ()
    put = {k: value for k, value in update.put.items() if progress.state.entries.get(k) != value}
    run.at(now).record(Forked, source_id=lineage.run_id, put=put)
    if taken_back:  # Or the function would be told of the failures once more, and end as it did.
        run.record(Retried, taken_back=taken_back)
    progression.advance(run)
    return run


def _change_input(copies: list[RunEvent], given: dict[str, bytes], *, keeps_earlier: bool) -> None:
    """Of the function's latest call."""
    call = next(e for e in reversed(copies) if isinstance(e, Dispatched | StartedOver))
    changed = (call.changed_input if keeps_earlier else {}) | given
    copies[call.version - 1] = call.model_copy(update={"changed_input": changed})


def _start(run_id: str, first: Dispatched, lineage: Lineage) -> Dispatched:
    """A fork has no parent and no session. It stays under its ancestors' limits."""
    return first.model_copy(
        update={
            "originator_id": run_id,
            "idempotency_key": None,
            "parent_id": None,
            "lineage": lineage,
            "session": None,
        }
    )
