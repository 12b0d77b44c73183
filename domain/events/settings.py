"""The streams that are not runs. Each is found by a name, and its latest event holds."""

from datetime import datetime
from typing import Any, Literal, NamedTuple
from zlib import crc32

from pydantic import Field

from ..budgets.ledger import Kind
from ..definitions.definition import Definition
from ..definitions.routing import Routing
from ..model import Event
from .base import Encoded

Period = Literal["hour", "day", "month"]
Overlap = Literal["allow", "skip"]

TallyRow = tuple[str, int, str, str, str, str, int]
"""The fields of a `Tally`, and an amount."""

PurgedCharges = tuple[
    str,
    str,
    tuple[str, ...],
    list[tuple[int, int, str, int, Kind, str, dict[str, int], bool, int, int]],
]
"""The fields of an `Account`, and those of each of its `Posting`s."""

_OF_ONE_TICK = {"started_run_id", "refusal", "is_skipped", "earlier_run_id"}


class PurgedCorrection(NamedTuple):
    hold: int
    at: int
    """In microseconds."""
    difference: int
    quantities: dict[str, int]
    shared_budgets: tuple[str, ...]
    """Those that followed it."""


class PurgedCourse(NamedTuple):
    """The events from an import or a revival up to the next. Other copies may have others."""

    version: int
    at: int
    """In microseconds."""
    is_import: bool
    last_version: int


class DefinitionRecorded(Event):
    definition_hash: str
    definition: Definition


class DefinitionPublished(Event):
    """This definition is now its name's current one."""

    workflow: str
    definition_hash: str
    routing: Routing
    reason: str = ""


class QueueSet(Event):
    queue: str
    is_paused: bool
    reason: str = ""


class ScheduleSet(Event):
    """A schedule as it now stands: recorded when it is made or changed, and at each tick."""

    schedule: str
    workflow: str
    definition_hash: str | None = None
    routing: Routing | None = None
    cron: str
    timezone: str
    state: dict[str, Encoded] = Field(default={})
    default_limits: dict[str, int] = Field(default={})
    overlap: Overlap = "allow"
    tags: dict[str, str] = Field(default={})
    pinned_version: str | None = None
    rerouted: dict[str, int | str | tuple[str, ...]] = Field(default={})
    """For a workflow that is given by name: the fields of its `Routing` that are replaced."""
    start_at: datetime | None = None
    next_tick_at: datetime | None = None
    """Absent once the schedule has been removed."""
    started_run_id: str | None = None
    refusal: str | None = None
    """Why this tick could start no run."""
    is_skipped: bool = False
    earlier_run_id: str | None = None
    """The last run that was started, if this event started none."""

    @property
    def last_run_id(self) -> str | None:
        return self.started_run_id or self.earlier_run_id

    def rules(self) -> dict[str, Any]:
        """The fields that carry over to the next event."""
        own = type(self).model_fields.keys() - Event.model_fields.keys()
        return {name: getattr(self, name) for name in own - _OF_ONE_TICK}


class SharedBudgetSet(Event):
    name: str
    max_cost_units: int
    per: Period | None = None
    timezone: str = "UTC"
    warn_at: float | None = None


class CostUnitSet(Event):
    unit: str | None = None


class SignedOut(Event):
    """Alone in a stream that is named after a browser's cookie, which no server takes again."""


class GroupCapacitySet(Event):
    group: str
    cost_units: int | None = None


class RetentionSet(Event):
    seconds: float | None = None


class Tombstone(Event):
    """It is alone in its stream. It holds sums, and none of the runs' values."""

    tallies: list[TallyRow]
    """What the runs had added to the dashboards."""
    spent: list[tuple[str, int, int]]
    """What they had put on each meter, with the start of the minute if that can matter."""
    ceilings: dict[str, int]
    """The limits of the trees that they headed, under which a fork may still be running."""
    label_sets: dict[str, dict[str, str]] = Field(default={})
    heads: list[str] = Field(default=[])
    """The runs that limit a tree which some of these were in, and were not purged with them."""
    branches: list[tuple[str, str, int]] = Field(default=[])
    """The id, parent and cost of each run beneath one of those, for when that is forked."""
    corrections: dict[str, list[PurgedCorrection]] = Field(default={})
    """By run, for when an export that lacks them is imported."""
    courses: dict[str, list[PurgedCourse]] = Field(default={})
    """By run, for when an export that took another course is imported."""

    @property
    def is_of_0_1(self) -> bool:
        return False

    def span(self) -> tuple[str, str]:
        """The lowest and the highest of its runs' ids."""
        raise NotImplementedError

    def versions_by_checksum(self) -> dict[int, int]:
        raise NotImplementedError

    def version_of(self, run_id: str) -> int | None:
        """How many events it had before any `courses`, or 0 if that is not known.

        None if the run is not among these.
        """
        raise NotImplementedError


class RunsPurged(Tombstone):
    run_ids: list[str]
    versions: list[int] = Field(default=[])
    """The `version_of` each run. Release 0.1 recorded neither this nor the ledger."""
    charges: list[PurgedCharges] = Field(default=[])

    @property
    def is_of_0_1(self) -> bool:
        return not self.versions

    def span(self) -> tuple[str, str]:
        return min(self.run_ids), max(self.run_ids)

    def versions_by_checksum(self) -> dict[int, int]:
        return dict(zip(map(_checksum, self.run_ids), self.versions, strict=True))

    def version_of(self, run_id: str) -> int | None:
        if run_id not in self.run_ids:
            return None
        return self.versions[self.run_ids.index(run_id)] if self.versions else 0


class TombstonesMerged(Tombstone):
    """It replaces old tombstones, and keeps just enough of a run to know it if it is imported."""

    lowest: str
    highest: str
    runs: dict[int, int]
    """The `version_of` each, by the CRC-32 of its id."""
    packed_charges: bytes
    """The `charges` of the others, as deflated CBOR."""

    def span(self) -> tuple[str, str]:
        return self.lowest, self.highest

    def versions_by_checksum(self) -> dict[int, int]:
        return self.runs

    def version_of(self, run_id: str) -> int | None:
        return self.runs.get(_checksum(run_id)) if self.lowest <= run_id <= self.highest else None


def _checksum(run_id: str) -> int:
    return crc32(run_id.encode())


class PurgeReversed(Event):
    """A purged run was imported again, so its sums are taken back out of its tombstone's.

    It is alone in its stream. Its fields are as a tombstone's, with the opposite sign.
    """

    run_id: str
    tallies: list[TallyRow]
    spent: list[tuple[str, int, int]]
    charges: list[PurgedCharges]
    label_sets: dict[str, dict[str, str]]
