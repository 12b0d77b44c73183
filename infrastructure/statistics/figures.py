"""Figures across all runs. Those over time, and those on limits, trail the log."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from ...domain.arguments import MAX_COUNT
from ...domain.budgets import meters
from ...domain.errors import DamagedStreamError
from ...domain.events.settings import ScheduleSet
from ...domain.scheduling.due_work import LEASE
from ...domain.status import Status
from ..database import sql
from ..database.base import Database
from ..database.sql import plain
from ..event_log.reader import LogReader
from ..projections import lanes, meter_table, presence

_STATEMENTS = sql.statements(__package__, "figures.sql")
_SHARED = {"low": f"{meters.SHARED}:", "high": f"{meters.SHARED};"}


class Version(NamedTuple):
    workflow: str
    version: str | None
    definition_hash: str


@dataclass
class Queue:
    name: str
    """Empty for timers and the other chores, which any worker does."""
    is_paused: bool = False
    ready: int = 0
    unserved: int = 0
    """How much of the ready work no live worker can take."""
    longest_wait_seconds: float = 0


class Allowance(NamedTuple):
    name: str
    spent: int
    ceiling: int
    in_flight: int
    per: str | None


class NearLimit(NamedTuple):
    run_id: str
    workflow: str
    limit: str
    used: int
    allowed: int


class HeldUp(NamedTuple):
    """The ids of the runs that wait for room in a shared budget, and of those that it stopped."""

    held_back: list[str]
    stopped: list[str]
    tenants: set[str]
    """Whose runs those are."""


class Throughput(NamedTuple):
    dispatched: int = 0
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    steps: int = 0


class Totals(NamedTuple):
    """The rows of each `total_` statement: sums since the database was made, purges or not."""

    runs: list[Any]
    steps: list[Any]
    durations: list[Any]
    costs: list[Any]
    stops: list[Any]


def unfinished(database: Database) -> dict[Version, Counter[Status]]:
    """The version with the most comes first."""
    found: dict[Version, Counter[Status]] = {}
    for *version, status, count in _rows(database, "unfinished"):
        found.setdefault(Version(*version), Counter())[Status(status)] = count
    return dict(sorted(found.items(), key=lambda each: (-each[1].total(), each[0].workflow)))


def children(database: Database, run_id: str) -> Counter[Status]:
    return Counter({Status(status): n for status, n in _rows(database, "children", id=run_id)})


def queues(database: Database) -> list[Queue]:
    """Those that have work ready, or are paused."""
    now, workers = database.clock.seconds(), presence.live_workers(database)
    found = {name: Queue(name, is_paused=True) for (name,) in database.fetch("paused_queues")}
    for text, count, since in _rows(database, "backlog", now=now):
        lane = lanes.from_text(text)
        queue = found.setdefault(lane.queue, Queue(lane.queue))
        queue.ready += count
        queue.unserved += 0 if any(worker.can_take(lane) for worker in workers) else count
        queue.longest_wait_seconds = max(queue.longest_wait_seconds, now - (since or now))
    return [found[name] for name in sorted(found)]


def runs_in_hand(database: Database) -> Counter[str]:
    """By worker."""
    rows = _rows(database, "leases", now=database.clock.seconds(), pattern=f"{LEASE}%")
    return Counter({slot.removeprefix(LEASE): count for slot, count in rows})


def shared_budgets(database: Database, most: int) -> list[Allowance]:
    """The fullest first."""
    names = [meters.meter(meters.SHARED, name) for name in fullest_budgets(database, most)]
    found = meter_table.read_many(database, names)
    return [_allowance(name, found[name]) for name in names]


def fullest_budgets(database: Database, most: int = MAX_COUNT) -> list[str]:
    rows = _rows(database, "shared_budgets", now=database.clock.seconds(), most=most, **_SHARED)
    return [meters.kind_and_owner(name)[1] for (name,) in rows]


def blocked(database: Database) -> dict[str, HeldUp]:
    """By the name of each shared budget that has any. The oldest run comes first."""
    found = defaultdict[str, HeldUp](lambda: HeldUp([], [], set()))
    rows = [] if database.is_old() else _rows(database, "blocked", **_SHARED)
    for meter, run_id, is_stopped, tenant in rows:
        runs = found[meters.kind_and_owner(meter)[1]]
        (runs.stopped if is_stopped else runs.held_back).append(run_id)
        runs.tenants.update([tenant] if tenant else [])
    return dict(found)


def deciding(database: Database, log: LogReader) -> list[str]:
    """The runs with a gate open, oldest first. Those that are written as code trail the log."""
    rows = _rows(database, "deciding_in_code", pattern='%"open_gates":[%')
    for (digest,) in _rows(database, "waiting_definitions"):
        definition = log.definition(digest)
        steps = [step.name for step in definition.steps if step.kind == "wait_for_decision"]
        if gates := {f"step{at}": name for at, name in enumerate(steps)}:
            text = _STATEMENTS["waiting_at"].format(steps=", ".join(f":{key}" for key in gates))
            rows += database.query(text, {"name": definition.name, "hash": digest, **gates})
    return sorted(run_id for (run_id,) in rows)


def _allowance(name: str, meter: meter_table.Meter) -> Allowance:
    (spent, reserved, held), ceiling = meter.reading.amounts, meter.reading.ceiling or 0
    return Allowance(meters.kind_and_owner(name)[1], spent, ceiling, reserved + held, meter.per)


def refused_schedules(log: LogReader) -> list[ScheduleSet]:
    """Those whose last tick started no run, by name. One that is damaged cannot say."""
    found = []
    for (stream_id,) in log.reader.query(_STATEMENTS["schedules"], {"slot": lanes.TICK}):
        with suppress(DamagedStreamError):
            if (latest := log.latest(stream_id, ScheduleSet)) and latest.refusal:
                found.append(latest)
    return sorted(found, key=lambda latest: latest.schedule)


def near_limits(database: Database, share: float, most: int) -> list[NearLimit]:
    return [NearLimit(*row) for row in _rows(database, "near_limits", share=share, most=most)]


def throughput(database: Database, since: float, seconds: int) -> dict[int, Throughput]:
    """By the number of each stretch of so many seconds."""
    statement = "throughput_by_minute" if seconds % 3600 else "throughput_by_hour"
    stretches = defaultdict(list)
    for at, *counts in _rows(database, statement, since=_stored(database, since)):
        stretches[int((plain(at) - since) // seconds)].append(map(int, counts))
    return {n: Throughput(*map(sum, zip(*rows, strict=True))) for n, rows in stretches.items()}


def costs(
    database: Database, by: Literal["workflow", "tenant"], since: float, seconds: int, most: int
) -> dict[str | None, Counter[int]]:
    """What the dearest spent in each stretch. The others are together, under None."""
    found: dict[str | None, Counter[int]] = {}
    for hour, name, cost in _rows(
        database, f"costs_by_{by}", since=_stored(database, since), most=most
    ):
        found.setdefault(name, Counter())[int((plain(hour) - since) // seconds)] += int(cost)
    return found


def totals(database: Database) -> Totals:
    return Totals(*(_rows(database, f"total_{part}") for part in Totals._fields))


def _rows(database: Database, statement: str, **parameters: object) -> list[Any]:
    return database.query(_STATEMENTS[statement], parameters)


def _stored(database: Database, seconds: float) -> float | datetime:
    return seconds if database.dialect == "sqlite" else datetime.fromtimestamp(seconds, UTC)
