"""Comparing what follows from many streams together. It goes through a file, to spare memory."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from ....domain.budgets import meters
from ....domain.commands.settings import TEMPLATES_STREAM
from ....domain.errors import DamagedStreamError
from ....domain.events.budgets import BudgetTemplateSet
from ....domain.scheduling.seats import NO_TENANT
from ...database import platforms, sql
from ...database.sql import plain
from ...database.writes import Row
from ...event_log.reader import LogReader
from ...projections import lanes, work_queue
from ...statistics.tallies import Tallies, Tally, storable
from ..budget_periods import Templates
from ..reading import Moment, read
from .books import Books
from .findings import Difference, Finding, unlike

_STATEMENTS = sql.statements(__package__, "totals.sql")
_MOST_TALLIES_IN_MEMORY = 20_000
_SETTINGS = ("ceiling", "per", "timezone", "period_ends_at", "warn_at", "template", "topped_up")
_UNSET = dict.fromkeys((*_SETTINGS, "counts_from", "may_count_from"))
_AMOUNTS = ("spent", "reserved", "held")


class Totals:
    def __init__(self, moment: Moment) -> None:
        self.is_partial = False
        """Some stream is damaged, so a stored sum that is larger than ours may be right."""
        self.permits: list[Row] = []
        self._moment = moment
        self._tallies = Tallies()
        self.templates = _templates(moment)
        platforms.require_sqlite()
        self._file = sqlite3.connect("")  # Without a name it is temporary, and private.
        self._file.row_factory = sqlite3.Row
        self._file.executescript(_STATEMENTS["create"])
        self.books = Books(moment, self._file)

    def close(self) -> None:
        self._file.close()

    def add(self, table: str, rows: Iterable[Any]) -> None:
        self._file.executemany(_STATEMENTS[f"add.{table}"], rows)

    def add_ceiling(self, meter: str, ceiling: int | None, position: int, **period: object) -> None:
        row = {"meter": meter, "ceiling": ceiling, "position": position}
        self.add("ceilings", [_UNSET | row | period])

    def add_tallies(self, tallies: Tallies) -> None:
        self._tallies.update(tallies)
        if len(self._tallies) > _MOST_TALLIES_IN_MEMORY:
            self._flush_tallies()

    def findings(self) -> Iterator[Finding]:
        yield from self._meters()
        yield from self._lost_work()
        yield from self._lost_permits()
        yield from self._wrong_tallies()
        if not self._moment.is_behind:
            yield from self.books.findings()

    def meters(self) -> Iterator[Row]:
        """Each as the log has it, and as it is stored."""
        self.add("meters", self._moment.rows("meters"))
        for (meter,) in self._file.execute(_STATEMENTS["used_and_never_set"]).fetchall():
            kind, name = meters.kind_and_owner(meter)
            if kind == meters.SHARED and (followed := self.templates.row(name)):
                self.add_ceiling(meter, position=0, **followed)
        for row in map(dict, self._file.execute(_STATEMENTS["meters"])):
            ends_at = row["stored_period_ends_at"]
            yield row | {"has_lapsed": ends_at is not None and ends_at <= self._moment.now}

    def surplus_tallies(self) -> Tallies:
        found = self._unlike_tallies()
        return +Tallies({tally: stored - replayed for tally, replayed, stored in found})

    def _flush_tallies(self) -> None:
        self.add("tallies", ((*tally, sum_, 0) for tally, sum_ in storable(self._tallies).items()))
        self._tallies.clear()

    def _unlike_tallies(self) -> Iterator[tuple[Tally, int, int]]:
        self._flush_tallies()
        rows = self._moment.rows("tallies")
        self.add("tallies", ((*map(plain, key), 0, amount) for *key, amount in rows))
        for measure, since, *key, replayed, stored in self._file.execute(
            _STATEMENTS["wrong_tallies"]
        ):
            yield Tally(measure, int(since), *key), replayed, stored

    def _wrong_tallies(self) -> Iterator[Finding]:
        for tally, replayed, stored in self._unlike_tallies():
            if self.is_partial and stored > replayed:
                continue
            since = f"{datetime.fromtimestamp(tally.since, UTC):%Y-%m-%d %H:%M}"
            subject = " / ".join(filter(None, (tally.measure, since, *tally[2:])))
            detail = unlike({"amount": stored}, {"amount": replayed})
            row = tally._asdict() | {"amount": replayed - stored}
            yield Finding("correct").note(
                Difference("reins_tallies", subject, detail), "tallies", row
            )

    def _meters(self) -> Iterator[Finding]:
        for row in self.meters():
            if (finding := self._meter(row)).differences:
                yield finding

    def _meter(self, row: Row) -> Finding:
        finding, name = Finding("correct"), row["meter"]
        settings = {column: row[f"stored_{column}"] for column in _SETTINGS}
        amounts = {column: row[f"stored_{column}"] for column in _AMOUNTS}
        if row["has_lapsed"]:  # The next commit that charges it would begin the new period.
            settings["period_ends_at"], amounts["spent"] = row["period_ends_at"], 0
            settings["ceiling"] = (settings["ceiling"] or 0) - settings["topped_up"]
            settings["topped_up"] = 0
        if row["topped_up"] <= settings["topped_up"] <= row["most_topped_up"]:
            row["topped_up"] = settings["topped_up"]
        if self.is_partial:
            row["topped_up"] = max(row["topped_up"], settings["topped_up"])
        row["ceiling"] = row["ceiling"] and row["ceiling"] + row["topped_up"]
        least, most = sorted((row["spent"], row["most_spent"]))  # A correction can be below 0.
        if least <= amounts["spent"] <= most:
            row["spent"] = amounts["spent"]
        if self.is_partial:
            row |= {column: max(row[column], amounts[column]) for column in _AMOUNTS}
            row |= settings if row["ceiling"] is None else {}
        if detail := unlike(settings | amounts, row):
            finding.note(Difference("reins_meters", name, detail), "ceilings", row)
            lacking = {column: row[column] - amounts[column] for column in _AMOUNTS}
            finding.sections["amounts"].append(row | lacking)
        return finding

    def _lost_work(self) -> Iterator[Finding]:
        for run_id, watcher_id in self._file.execute(_STATEMENTS["lost_watches"]):
            lost = Difference("reins_watches", watcher_id, f"it would never hear of run {run_id}")
            row = {"run_id": run_id, "watcher_id": watcher_id, "priority": 0, "seat": NO_TENANT}
            yield Finding("commit").note(
                lost, "watches", row | {"slot": lanes.child_ended_slot(run_id)}
            )
        for run_id, slot in self._file.execute(_STATEMENTS["lost_cancellations"]):
            lost = Difference("reins_work", run_id, f"the row for {slot!r} is missing")
            yield Finding("commit").note(lost, "work", work_queue.chore(run_id, slot, 0, None))
        for (meter,) in self._moment.rows("lost_waitlists"):
            lost = Difference("reins_waitlists", meter, "its parked work would never be woken")
            yield Finding("commit").note(lost, "wakes", {"meter": meter, "delay": 0})

    def _lost_permits(self) -> Iterator[Finding]:
        """These are restored, but are no difference: an imported run's starts took none here."""
        stored = dict(read(self._moment, "permits", now=self._moment.now))
        by_meter = defaultdict(list)
        for permit in sorted(self.permits, key=lambda permit: permit["expires_at"]):
            by_meter[permit["meter"]].append(permit)
        for meter, permits in by_meter.items():
            if lost := permits[stored.get(meter, 0) :]:
                yield Finding("commit", [], defaultdict(list, permits=lost))


def _templates(moment: Moment) -> Templates:
    try:
        return Templates(LogReader(moment).stream(TEMPLATES_STREAM, BudgetTemplateSet), moment.now)
    except DamagedStreamError:  # It is reported when its stream's turn comes.
        return Templates([], moment.now)
