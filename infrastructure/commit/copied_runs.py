"""Storing a run whose events happened earlier: an import, or a fork."""

from ...domain.run.aggregate import Run
from ..database.writes import Write
from ..event_log.run_repository import Tracked


def save(run: Run, write: Write) -> None:
    """Every event of the run is still among its new ones. This leaves them there."""
    run.new_events = Tracked.new(run).save(write)
    for stop in write.rows.get("stopped_runs", ()):
        stop["allowed"] = None  # That limit was of another time, so no top-up has overtaken it.
    for change in write.rows.get("draws", ()):
        change["is_strict"] = False  # It has been spent, whether or not it fits.
