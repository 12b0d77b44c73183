"""Selling more of a shared budget, and continuing the runs that it had stopped.

The top-up's commit leaves due work for each of those runs. The caller then does that work itself,
and if it dies first, a worker does.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from ...domain import arguments
from ...domain.budgets import meters, templates
from ...domain.commands import children, controls, settings
from ...domain.errors import ArgumentError, DatabaseError, DatabaseUnavailableError, RunStateError
from ...domain.run.aggregate import Run
from ...domain.scheduling import timeline
from ...domain.status import Status
from ...domain.values import ids
from ...infrastructure.database.writes import Conflict, Write
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.logger import logger
from ...infrastructure.projections import lanes, meter_table, stopped_runs
from ...infrastructure.store import Store
from ..runtime import Runtime
from ..sessions import starting


def top_up(
    runtime: Runtime, name: str, cost_units: int, reason: str, idempotency_key: str | None
) -> None:
    amount, reason = arguments.count(cost_units, "cost_units"), arguments.reason(reason)
    name = arguments.name(name, "The shared budget's name")
    key = arguments.idempotency_key(idempotency_key)
    runtime.catalog.require_shared_budgets([name])
    reading = meter_table.read(runtime.database, meters.meter(meters.SHARED, name)).reading
    if reading.template and name == templates.pattern_of(reading.template):
        raise ArgumentError(
            f"{name!r} is a template, and a top-up is for one budget. Name that budget, or give "
            "them all more by setting the template again."
        )
    runtime.store.change_setting(
        ids.stream_id("top_up", f"{name}\0{key or secrets.token_hex(16)}"),
        lambda setting: settings.top_up(setting, name, reading.ceiling or 0, amount, reason, key),
    )
    for run_ids in stopped_runs.due_to_go_on(runtime.database, name):
        _continue_runs(runtime.store, name, run_ids)


def do_due_work(store: Store, claimed: Sequence[tuple[str, str]]) -> bool:
    """For a worker, given the streams and slots that it claimed. Says whether any was of this."""
    by_budget = defaultdict(list)
    for run_id, slot in claimed:
        if slot.startswith(lanes.TOP_UP):
            by_budget[slot.removeprefix(lanes.TOP_UP)].append(run_id)
    for name, run_ids in by_budget.items():
        _continue_runs(store, name, run_ids)
    return bool(by_budget)


def _continue_runs(store: Store, name: str, run_ids: Sequence[str]) -> None:
    """This retries by itself, and not with `Writer.tries`, to put many runs in one commit."""
    while run_ids:
        families = _Families(store, name, run_ids)
        writes = {run_id: write for run_id in run_ids if (write := families.write(run_id)).rows}
        verdicts = dict(zip(writes, store.writer.commit_each([*writes.values()]), strict=True))
        for run_id, verdict in verdicts.items():
            if isinstance(verdict, DatabaseUnavailableError):
                raise verdict
            if isinstance(verdict, DatabaseError):
                _set_aside(run_id, verdict)
        refused = {run_id for run_id, verdict in verdicts.items() if isinstance(verdict, Conflict)}
        run_ids = [run_id for run_id in run_ids if families.first_of[run_id] in refused]


class _Families:
    """A parent that failed with its children goes on in their write, or it would fail again."""

    def __init__(self, store: Store, name: str, run_ids: Sequence[str]) -> None:
        self.first_of: dict[str, str] = {}
        """For each run that has been dealt with, the run whose write it is in."""
        self._store = store
        self._name = name
        self._loaded: dict[str, Tracked | None] = {}
        self._continued: set[str] = set()
        self._load(run_ids)

    def write(self, run_id: str) -> Write:
        write, slot = Write(), lanes.TOP_UP + self._name
        if run_id in self.first_of:
            return write
        if stopped := self._loaded[run_id]:
            line = [stopped.run, *self._ancestors(stopped.run)]
            is_wanted = all(run.status is not Status.CANCELLED for run in line)
            if is_wanted and controls.stopping_budget(stopped.run) == self._name:
                _expect_unaware(write, line)
                for member in reversed(self._family(line)):
                    if self._continue(member):
                        if member.run.progress.session:
                            starting.follow(self._store, member, write)
                        member.save(write, claimed=[slot])
                        self.first_of[member.run.id] = run_id
            if run_id not in self.first_of:
                stopped.save(write, claimed=[slot])
                stopped_runs.project(write, stopped.run)
        self.first_of[run_id] = run_id
        return write

    def _ancestors(self, run: Run) -> Iterator[Run]:
        while parent_id := run.progress.origin.parent_id:
            self._load([parent_id])
            if not (parent := self._loaded[parent_id]):
                return
            yield (run := parent.run)

    def _family(self, line: list[Run]) -> list[Tracked]:
        """The failed runs that hang together with the first of this line, parents first."""
        head = line[0]
        for parent in line[1:]:
            if parent.status is not Status.FAILED or head.id not in children.outstanding(parent):
                break
            head = parent
        family, found = list[Tracked](), {head.id}
        generation = [head.id]
        while generation:
            self._load(generation)
            members = filter(None, map(self._loaded.get, generation))
            failed = [each for each in members if each.run.status is Status.FAILED]
            family += [each for each in failed if each.run.id not in self.first_of]
            awaited = {child for each in failed for child in children.outstanding(each.run)}
            generation = sorted(awaited - found)
            found |= awaited
        return family

    def _continue(self, member: Tracked) -> bool:
        run = member.edit().at(self._store.clock.now())
        with suppress(RunStateError):
            starting.require_free(self._store, run, "continued")
            if controls.continue_after_top_up(run, self._name, self._continued):
                self._continued.add(run.id)
        return run.id in self._continued

    def _load(self, run_ids: Sequence[str]) -> None:
        wanted = dict.fromkeys([run_id for run_id in run_ids if run_id not in self._loaded])
        self._loaded |= wanted
        for run_id, found in self._store.runs.get_many(wanted).items() if wanted else ():
            if isinstance(found, Tracked):
                self._loaded[run_id] = found
            else:
                _set_aside(run_id, found)


def _expect_unaware(write: Write, line: list[Run]) -> None:
    """An ancestor that hears of the stop meanwhile may fail, and must then be continued too."""
    for child, parent in pairwise(line):
        is_news = child.has_ended and not parent.has_ended
        if is_news and any(w.awaits(child.id) for w in timeline.child_waits(parent, child.id)):
            write.expect(parent.id, parent.version)


def _set_aside(run_id: str, error: DatabaseError) -> None:
    logger.error("Run %s was set aside: %s", run_id, error, extra={"run_id": run_id})
