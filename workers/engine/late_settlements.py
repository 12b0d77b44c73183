"""Recording what a handler spent after the engine has stopped, or has let go of its run."""

import threading
import time
from collections.abc import Collection

from ...application.runtime import Runtime
from ...domain.errors import ReinsError
from ...domain.events.tasks import CompensationSettled, HoldOverrun, HoldSettled
from ...domain.run.aggregate import Run
from ...infrastructure.projections import meter_table
from ..handlers.attempt import Attempt
from ..handlers.reports import Report, Settlement
from ..telemetry import logs

_UNWIND_SECONDS = 1.0
_COMMIT_SECONDS = 5.0
_LOOK_SECONDS = 0.01


class LateSettlements:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._under_way: set[Settlement] = set()

    def abandon(self, report: Report) -> None:
        """The engine will never commit it. Any thread may call this."""
        if not isinstance(report, Settlement):
            report.abandon()
            return
        self._under_way.add(report)
        # Not a daemon, so that the process waits for it.
        threading.Thread(None, self._record, "reins-settlement", (report,), daemon=False).start()

    def wait_for(self, cancelled: Collection[Attempt]) -> None:
        """Once their leases are given up, another worker charges their holds in full."""
        began = time.monotonic()
        while any(attempt.unsettled for attempt in cancelled) or self._under_way:
            if time.monotonic() > began + (_COMMIT_SECONDS if self._under_way else _UNWIND_SECONDS):
                return
            time.sleep(_LOOK_SECONDS)

    def _record(self, report: Settlement) -> None:
        attempt = report.attempt
        try:
            self._runtime.change(attempt.run_id, lambda run: self._settle(run, report))
        except ReinsError as error:
            logs.settlement_lost(attempt.run_id, attempt.step, report.spent.cost_units, error)
        finally:
            report.abandon()
            self._under_way.discard(report)

    def _settle(self, run: Run, report: Settlement) -> None:
        """The engine may have sent it already, and never heard the answer."""
        store = self._runtime.store
        for event in store.runs.history(run.id, report.hold, run.version):
            if (
                isinstance(event, HoldSettled | HoldOverrun | CompensationSettled)
                and event.hold == report.hold
            ):
                return
        readings = meter_table.readings(store.database)
        readings.include(run)
        report.apply(run, readings)
