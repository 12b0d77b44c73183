"""A projection of your own: how often each signal has been sent, counted exactly once.

REINS_DATABASE_URL=sqlite:///reins.db python -m examples.own_projection
"""

import os
from typing import Any

from eventsourcing.persistence import Tracking
from eventsourcing.projection import Projection, ProjectionRunner

from examples.library_settings import library_settings
from reins import ReinsLog

CREATE = "CREATE TABLE IF NOT EXISTS signal_counts (name text PRIMARY KEY, sent bigint NOT NULL)"
COUNT = """
    INSERT INTO signal_counts VALUES ({0}, 1)
    ON CONFLICT (name) DO UPDATE SET sent = signal_counts.sent + 1
"""


def view_class(url: str) -> type[Any]:
    """Your project would keep just the half for its own database."""
    if url.startswith("sqlite:"):
        from eventsourcing.sqlite import SQLiteTrackingRecorder as Recorder

        count = COUNT.format("?")
    else:
        from eventsourcing.postgres import PostgresTrackingRecorder as Recorder

        count = COUNT.format("%s")

    class SignalCounts(Recorder):
        def create_table(self) -> None:
            super().create_table()
            with self.datastore.transaction(commit=True) as cursor:
                cursor.execute(CREATE)

        def count(self, name: str, tracking: Tracking) -> None:
            # The position moves in the same transaction, and never twice to the same place.
            with self.datastore.transaction(commit=True) as cursor:
                self._insert_tracking(cursor, tracking)
                cursor.execute(count, [name])

    return SignalCounts


class Signals(Projection[Any]):
    name = "signals"
    topics = ("reins:Signaled",)

    def process_event(self, domain_event: Any, tracking: Tracking) -> None:
        self.view.count(domain_event.name, tracking)


def runner(url: str) -> ProjectionRunner[ReinsLog, Any]:
    return ProjectionRunner(
        application_class=ReinsLog,
        projection_class=Signals,
        view_class=view_class(url),
        env={"REINS_DATABASE_URL": url, **library_settings(url)},
    )


if __name__ == "__main__":
    with runner(os.environ["REINS_DATABASE_URL"]) as running:
        running.run_forever()
