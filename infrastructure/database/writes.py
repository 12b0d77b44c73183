"""A write is all that one command changes. A batch of them is committed whole, or not at all.

Besides events and snapshots, a write has rows in sections. These are conditions:

    streams        each is at the expected version, and it is not another writer's turn
    keys           each idempotency key is unused; it is then taken
    open_queues    none is paused
    draws          changes to meters; `must_fit`, where given, fits under the ceiling
    premises       a meter stands as it did when a warning was judged

The others change a projection: new_runs, changed_runs, ended_runs, tags, work, done_work, watches,
cancellations, ceilings, templates, top_ups, stopped_runs, continued_runs, new_periods,
waiting_holds, ended_waits, permits, paused_queues, resumed_queues and ended_turns.
`wakes` has a worker look at a meter's waitlist, after a delay.
`absorbed` removes commands from the inbox, and `discarded` resets what closed attempts emitted.
`projections/session_table.py` has those of sessions.
Last, notices wake other processes. Each store has a `commit.sql` that applies them.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .wakeups import CHUNKS

Row = dict[str, Any]

_MAX_MESSAGES_PER_NOTICE = 200  # PostgreSQL takes 8,000 bytes, and a run id is 36.
_NO_DRAW: Row = dict.fromkeys(("spent", "reserved", "held", "permits"), 0) | dict.fromkeys(
    ("must_fit", "ceiling")
)
_CONFLICTS_BEFORE_A_TURN = 2
_TURN_SECONDS = 0.25


class Stored(NamedTuple):
    """An event or a snapshot, as a row."""

    stream_id: str
    version: int
    topic: str
    state: bytes


class Conflict(NamedTuple):
    """A condition that failed. `kind` is stream, key, session, queue, meter, premise or period."""

    kind: str
    subject: str


@dataclass(slots=True)
class Write:
    events: list[Stored] = field(default_factory=list)
    snapshots: list[Stored] = field(default_factory=list)
    rows: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    notices: set[tuple[str, str]] = field(default_factory=set)
    claims: set[tuple[str, str]] = field(default_factory=set)
    """The conflicts that would be this write's."""
    is_in_doubt: bool = False
    """It was sent, and no answer came."""
    is_one_new_run: bool = False
    """It is a run with one event, one task due now, no parent and no tags. A store may use that."""

    def expect(self, stream_id: str, version: int, turn: tuple[str, float] | None = None) -> None:
        """A writer that keeps losing to a busy one asks for a turn: a name, and when it lapses."""
        holder, until = turn or (None, None)
        row = {"id": stream_id, "version": version, "turn": holder, "turn_until": until}
        self.rows["streams"].append(row)
        self.claims.add(("stream", stream_id))
        if turn:
            self.rows["ended_turns"].append({"id": stream_id})

    def add_spent(self, meter: str, amount: int) -> None:
        """Whether or not it fits."""
        self.rows["draws"].append(_NO_DRAW | {"meter": meter, "spent": amount, "is_strict": False})

    @property
    def size(self) -> int:
        size = len(self.rows["mail"][0]["body"]) if "mail" in self.rows else 0
        for stored in self.events + self.snapshots:
            size += len(stored.state)
        return size


def merged(writes: Sequence[Write]) -> Write:
    """A lone write is its own batch, unless its draws have to be summed."""
    if len(writes) == 1 and "draws" not in writes[0].rows:
        return writes[0]
    batch = Write()
    for write in writes:
        batch.is_in_doubt |= write.is_in_doubt
        batch.events += write.events
        batch.snapshots += write.snapshots
        batch.notices |= write.notices
        for section, rows in write.rows.items():
            batch.rows[section] += rows
    if "premises" in batch.rows:
        batch.rows["premises"] = _joint_premises(writes)
    if "draws" in batch.rows:
        batch.rows["draws"] = _summed(batch.rows["draws"])
    if "open_queues" in batch.rows:
        batch.rows["open_queues"] = list(
            {r["queue"]: r for r in batch.rows["open_queues"]}.values()
        )
    return batch


def notice_rows(batch: Write) -> list[Row]:
    by_channel = defaultdict(list)
    for channel, message in batch.notices:
        by_channel[channel].append(message)
    return [
        {"channel": channel, "message": " ".join(messages[at : at + _MAX_MESSAGES_PER_NOTICE])}
        for channel, messages in by_channel.items()
        for at in range(0, len(messages), _MAX_MESSAGES_PER_NOTICE)
    ]


def announcing(chunk_writes: Sequence[Row]) -> Write:
    return Write(notices={(CHUNKS, write["id"]) for write in chunk_writes if write["count"]})


def _summed(changes: list[Row]) -> list[Row]:
    """One row per meter. If any change must fit, their sum must, under the lowest ceiling given."""
    by_meter: dict[str, Row] = {}
    for change in changes:
        if (row := by_meter.get(meter := change["meter"])) is None:
            row = by_meter[meter] = _NO_DRAW | {"meter": meter}
        row["spent"] += change["spent"]
        row["reserved"] += change["reserved"]
        row["held"] += change["held"]
        row["permits"] += change["permits"]
        if change["is_strict"]:
            row["must_fit"] = 0
            if ceiling := change["ceiling"]:
                row["ceiling"] = min(ceiling, row["ceiling"] or ceiling)
    for row in by_meter.values():
        permits = row.pop("permits")
        if row["must_fit"] is not None:
            row["must_fit"] = row["spent"] + row["reserved"] + row["held"] + permits
    return list(by_meter.values())


def _joint_premises(writes: Sequence[Write]) -> list[Row]:
    """These are about the time before the batch, and a write's own count the writes before it."""
    joint: dict[tuple[object, ...], Row] = {}
    spent: defaultdict[str, int] = defaultdict(int)
    for write in writes:
        for premise in write.rows.get("premises", ()):
            meter = premise["meter"]
            least, most = premise["least"] - spent[meter], premise["most"] - spent[meter]
            if row := joint.get(terms := (meter, premise["ceiling"], premise["period_ends_at"])):
                least, most = max(least, row["least"]), min(most, row["most"])
            joint[terms] = premise | {"least": least, "most": most}
        for change in write.rows.get("draws", ()):
            spent[change["meter"]] += change["spent"]
    return list(joint.values())


def turn_after(conflicts: int, holder: str, now: float) -> tuple[str, float] | None:
    """The turn to ask for after losing so many races for one stream."""
    return (holder, now + _TURN_SECONDS) if conflicts >= _CONFLICTS_BEFORE_A_TURN else None
