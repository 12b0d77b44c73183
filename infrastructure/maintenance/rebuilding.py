"""Rebuilding the tables from the log, by changing only what a replay finds to be wrong.

Nothing is emptied first, so workers can carry on, and a rebuild that is cut short does no harm.
A stream's rows are written only if it is still at the version that was replayed. A sum is never
set: what it lacked is added to it, which holds whatever has been added since.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ...domain.errors import DatabaseError
from ...domain.run.aggregate import RunEvent
from ..database import wakeups
from ..database.writes import Row, Write
from ..event_log.run_repository import Tracked
from ..projections import receipt_table, work_queue
from ..statistics import counting
from ..store import Store
from . import reading, verifying
from .checks import rows
from .checks.findings import Difference, Finding
from .checks.streams import Progress
from .replays import Replay

_FINDINGS_AT_ONCE = 250
_MOST_RACES = 500


@dataclass
class Outcome:
    repaired: Counter[str] = field(default_factory=Counter)
    """How many rows, by table."""
    left: int = 0
    """How many differences could not be put right."""


def rebuild(
    store: Store,
    report_left: Callable[[Difference], object] = lambda difference: None,
    progress: Progress = lambda done, total: None,
) -> Outcome:
    repairer = _Repairer(store, report_left)
    verifying.examine(store, repairer.take, progress)
    repairer.flush()
    if repairer.outcome.repaired:
        write = Write(notices={(wakeups.WORK, wakeups.NEW_WORK)})
        for (meter,) in reading.read(store.database, "parked_meters"):
            work_queue.wake(write, meter)
        store.writer.commit(write)
    return repairer.outcome


class _Repairer:
    def __init__(self, store: Store, report_left: Callable[[Difference], object]) -> None:
        self.outcome = Outcome()
        self._store = store
        self._report_left = report_left
        self._corrections = counting.positions(store.database).corrections
        self._waiting: list[Finding] = []

    def take(self, finding: Finding) -> None:
        waiting = self._waiting
        if finding.remedy is None:
            self._leave(finding)
            return
        if waiting and (len(waiting) == _FINDINGS_AT_ONCE or waiting[0].remedy != finding.remedy):
            self.flush()
        self._waiting.append(finding)

    def flush(self) -> None:
        findings, self._waiting, write = self._waiting, [], Write()
        for finding in findings:
            for section, found in finding.sections.items():
                write.rows[section] += found
        match findings and findings[0].remedy:
            case "commit":
                self._store.writer.commit(write)
            case "correct":
                self._correct(write.rows)
            case "repair" if not self._store.database.maintain("repair", write.rows):
                findings = [finding for finding in findings if self._repair_alone(finding)]
        for finding in findings:
            self.outcome.repaired.update(difference.table for difference in finding.differences)

    def _correct(self, sections: dict[str, list[Row]]) -> None:
        sections["position"] = [{"corrections": self._corrections}]
        if not self._store.database.maintain("correct", sections):
            raise DatabaseError("Another rebuild is at work on this database, so this one stopped.")
        self._corrections += 1

    def _repair_alone(self, finding: Finding) -> bool:
        """Its stream may have moved on. A run is then followed, until a repair gets in first."""
        store, sections = self._store, dict(finding.sections)
        if store.database.maintain("repair", sections):
            return True
        stream_id = sections["streams"][0]["id"]
        if not store.latest(stream_id, RunEvent):
            return False  # It has been purged, or is a setting whose rows were just written.
        replay = Replay.of(store, stream_id, store.clock.seconds())
        tracked, seen = (Tracked(replay.run), replay.run.version) if replay else (None, 0)
        for _ in range(_MOST_RACES if tracked else 0):
            leases = dict(reading.read(store.database, "worker_leases"))
            tracked = store.runs.get(stream_id, tracked)
            if replay and "receipts" in sections:
                for event in store.runs.history(stream_id, seen, seen := tracked.run.version):
                    receipt_table.note(replay.receipts, tracked.run, event)
                sections["receipts"] = [
                    replay.receipts[row["token"]] for row in sections["receipts"]
                ]
            due = rows.of_run(tracked.run, store.clock.seconds(), leases)
            if "followed" in sections:
                due |= self._charges_so_far(stream_id)
            # A stray slot that is now due is taken away and put back.
            fence = [{"id": stream_id, "version": tracked.run.version}]
            if store.database.maintain("repair", sections | due | {"streams": fence}):
                return True
        self._leave(finding)
        return False

    def _charges_so_far(self, run_id: str) -> dict[str, list[Row]]:
        position = counting.positions(self._store.database).tallied
        replay = Replay.of(self._store, run_id, self._store.clock.seconds(), position)
        blocks = replay.book.blocks() if replay else []
        return {"charges": blocks, "followed": [{"id": run_id, "position": position}]}

    def _leave(self, finding: Finding) -> None:
        for difference in finding.differences:
            self.outcome.left += 1
            self._report_left(difference)
