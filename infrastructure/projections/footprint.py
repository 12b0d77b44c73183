"""The rows of a write are found by comparing a run's footprint before and after its events."""

from typing import NamedTuple

from ...domain.budgets.meters import Amounts
from ...domain.definitions.steps.children import ChildWait
from ...domain.run import meter_readings
from ...domain.run.aggregate import Run
from ...domain.run.progress import OpenHold, WaitingHold
from ...domain.run.step_run import StepRun
from ...domain.scheduling.due_work import DueWork, work_due
from . import session_table


class Footprint(NamedTuple):
    """What the projections hold for a run at one version."""

    version: int = 0
    due_work: dict[str, DueWork] = {}  # noqa: RUF012 (never changed)
    shares: dict[str, Amounts] = {}  # noqa: RUF012
    child_waits: dict[tuple[int, int], StepRun] = {}  # noqa: RUF012
    has_ended: bool = False
    is_cancelled: bool = False
    interruptions: int = 0
    session: session_table.SessionRow | None = None
    waiting_holds: dict[int, WaitingHold] = {}  # noqa: RUF012
    holds: dict[int, OpenHold] = {}  # noqa: RUF012
    """Only while some wait."""

    @classmethod
    def of(cls, run: Run) -> "Footprint":
        progress = run.progress
        child_waits = {}
        for step_run in (
            ()
            if progress.is_imported and progress.is_paused
            else progress.step_runs.awaiting_runs()
        ):
            if step_run.child_indexes and isinstance(step_run.step, ChildWait):
                child_waits[step_run.number, progress.revivals] = step_run
        is_cancelled = progress.failure is not None and progress.failure.kind == "cancelled"
        return cls(
            run.version,
            work_due(run),
            meter_readings.shares(run) if run.is_metered else {},
            child_waits,
            run.has_ended,
            is_cancelled,
            progress.interruptions,
            progress.session and session_table.row_of(run),
            progress.waiting_holds.copy(),
            progress.holds.copy() if progress.waiting_holds else {},
        )
