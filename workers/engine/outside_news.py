"""What has happened to a run that its own events do not show yet.

After an outage, a child that ended in time may itself be waiting for a worker, and a signal may
still be in the inbox. The run must not take a later thing, such as its timeout, before those.
"""

import time
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ...application.runtime import Runtime
from ...domain.commands import children
from ...domain.errors import DatabaseError
from ...domain.run.aggregate import Run
from ...domain.run.step_run import StepRun
from ...domain.scheduling import timeline
from ...infrastructure.database.writes import Write
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.inbox import inbox_commands
from ...infrastructure.projections import work_queue

_PATIENCE_SECONDS = 10
_FEW_CHILDREN = 100
NOTHING_HEARD = datetime.min.replace(tzinfo=UTC)


@dataclass(slots=True)
class Patience:
    """A worker waits for others to catch up only while they get on, as they may never do so."""

    _stuck_at: datetime | None = None
    _since: float = 0.0

    def lasts(self, stuck_at: datetime) -> bool:
        if stuck_at != self._stuck_at:
            self._stuck_at, self._since = stuck_at, time.monotonic()
        return time.monotonic() - self._since < _PATIENCE_SECONDS


@dataclass(slots=True)
class OutsideNews:
    """For one run, in one round."""

    run: Run
    runtime: Runtime
    write: Write
    watched: Container[tuple[int, int]]
    """The keys of its waits for other runs that were committed before this round."""
    patience: Patience
    will_be_taken: Callable[[Run, datetime, bool], bool]
    """Whether to expect a worker for a function with news of that time, if the run is late."""
    before_long_load: Callable[[], object]
    is_awaited: bool = False
    """Whether the run has to be looked at again shortly."""
    _heard_until: datetime | None = None
    _is_inbox_empty: bool = False
    _seen: set[str] = field(default_factory=set)

    def hear(self, child_ids: Collection[str]) -> None:
        """These runs are said to have ended."""
        waits = timeline.child_waits(self.run)
        awaited = [each for each in child_ids if any(wait.awaits(each) for wait in waits)]
        if not awaited or self.run.has_ended:
            return
        found = self._load(awaited)
        if missing := [child_id for child_id in awaited if child_id not in found]:
            # A run that was found by its key may still be in the inbox.
            self.runtime.inbox.process(missing)
            found |= self._load(missing)
        for child_id in awaited:
            if isinstance(child := found.get(child_id), DatabaseError):
                raise child
            if child is None:
                children.hear(self.run, child_id, None)
            elif not child.has_ended:  # It has been retried since.
                work_queue.watch(self.write, self.run, [child_id])
        if not (ended := _ended(found)):
            return
        earliest = children.ended_at(ended[0])
        is_worth_it = timeline.if_late(self.run, earliest) or all(
            wait.unresolved <= _FEW_CHILDREN for wait in waits
        )
        if is_worth_it and _is_a_race(waits, ended):
            self._hear_all(earliest, ended)
        else:
            for child in ended:
                self._hear_of(child)

    def heard_until(self) -> datetime:
        """Find out what came before the next thing that the run would take."""
        run = self.run
        if not run.is_active or run.progress.unread_since or not (at := timeline.next_due(run)):
            return run.now
        if timeline.if_late(run, at) and self._empty_inbox():
            self.is_awaited = True
            return NOTHING_HEARD
        if not (waits := timeline.child_waits(run)):
            return self._heard_until or run.now
        if any((wait.number, run.progress.revivals) not in self.watched for wait in waits):
            return NOTHING_HEARD  # A wait cancels its losers only once it has been committed.
        heard_until = self._heard_until or self._hear_all(at)
        self.is_awaited |= at > heard_until
        return heard_until

    def _empty_inbox(self) -> bool:
        """Whether it held anything, and so this worker's copy of the run is out of date."""
        if self._is_inbox_empty or not inbox_commands.oldest(self.runtime.database, [self.run.id]):
            self._is_inbox_empty = True
            return False
        self.runtime.inbox.process([self.run.id])
        return True

    def _hear_all(self, earliest: datetime, ended: Collection[Run] = ()) -> datetime:
        """Nothing watches the `ended` any more, so they count even if they are retried by now."""
        run = self.run
        self._seen.add(run.id)
        found = self._awaited_by(run) | {child.id: child for child in ended}
        is_late = timeline.if_late(run, earliest) is not None
        lag = self._lag_among(found, is_late=is_late)
        self._heard_until = lag if lag and self.patience.lasts(lag) else run.now
        for child in _ended(found):
            if min(children.ended_at(child), run.now) <= self._heard_until:
                self._hear_of(child)
            elif any(wait.awaits(child.id) for wait in timeline.child_waits(run)):
                self.is_awaited = True
        return self._heard_until

    def _hear_of(self, child: Run) -> None:
        """If its budget is raised before this is committed, the run must not fail without it."""
        failure = child.progress.failure
        if failure and (failure.limit or failure.kind == "child_failed"):
            self.write.expect(child.id, child.version)
        children.hear(self.run, child.id, child)

    def _lag_among(
        self, found: dict[str, Run | DatabaseError], *, is_late: bool
    ) -> datetime | None:
        """The earliest thing that one of these runs, or one beneath them, is late to take."""
        times: list[datetime | None] = []
        waiting = [*found.values()]
        while waiting:
            run = waiting.pop()
            if not isinstance(run, Run) or not run.is_active or run.id in self._seen:
                continue
            self._seen.add(run.id)
            if not run.at(self.run.now).progress.unread_since:
                times.append(run.progress.starts_at or timeline.next_due(run))
            elif self.will_be_taken(run, at := _news_time(run), is_late):
                times.append(at)
            else:
                continue
            beneath = self._awaited_by(run)
            times += map(children.ended_at, _ended(beneath))
            waiting += beneath.values()
        return min([at for at in times if at and self.run.now - at > timeline.PROMPT], default=None)

    def _awaited_by(self, run: Run) -> dict[str, Run | DatabaseError]:
        run_ids = [each for wait in timeline.child_waits(run) for each in wait.awaited_ids()]
        if not run_ids:
            return {}
        if with_commands := inbox_commands.oldest(self.runtime.database, run_ids):
            self.runtime.inbox.process_readable(with_commands.keys())
        return self._load(run_ids)

    def _load(self, run_ids: Collection[str]) -> dict[str, Run | DatabaseError]:
        runs, unknown = self.runtime.store.runs, dict[str, Tracked | None].fromkeys(run_ids)
        if len(run_ids) > _FEW_CHILDREN or (found := runs.get_few(unknown)) is None:
            self.before_long_load()
            found = runs.get_many(unknown)
        return {
            run_id: each if isinstance(each, DatabaseError) else each.run
            for run_id, each in found.items()
        }


def _ended(found: dict[str, Run | DatabaseError]) -> list[Run]:
    ended = [run for run in found.values() if isinstance(run, Run) and run.has_ended]
    return sorted(ended, key=children.ended_at)


def _is_a_race(waits: list[StepRun], ended: list[Run]) -> bool:
    """Whether it matters which run ended first."""
    modes = {getattr(wait.step, "mode", None) for wait in waits if wait.unresolved > 1}
    has_failure = any(child.progress.failure for child in ended)
    return bool(modes & {"first_success", "quorum"}) or ("all" in modes and has_failure)


def _news_time(run: Run) -> datetime:
    """Of what its function has yet to hear, or else a time before that."""
    if run.progress.unread_since == run.version:
        return run.progress.as_of or run.modified_on
    return run.progress.as_of or run.created_on
