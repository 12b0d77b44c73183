"""The arguments of the procedures in `lone_commits.sql`."""

from ...domain.scheduling.due_work import LEASE
from ..database import wakeups
from ..database.writes import Row, Write
from . import locking

_SECTIONS = {"streams", "changed_runs", "open_queues", "done_work", "work", "ended_runs"}
_ABSENT: Row = dict.fromkeys(
    (
        *("second_topic", "second_body", "queue", "done_slot", "ended_slot"),
        *("slot", "due_at", "priority", "seat"),
    )
)


def dispatch(batch: Write) -> Row:
    (run,), (work,), (event,) = batch.rows["new_runs"], batch.rows["work"], batch.events
    return run | work | {"body": event.state}


def step(batch: Write, now: float) -> Row | None:
    """None unless it is one or two events of one run, and the only work that it adds is a lease."""
    rows, events = batch.rows, batch.events
    if not (rows.keys() <= _SECTIONS and "changed_runs" in rows) or batch.snapshots:
        return None
    if len(events) > 2 or sum(map(len, rows.values())) != len(rows):
        return None
    run_id, _, topic, body = events[0]
    if batch.notices != ({(wakeups.ENDED, run_id)} if "ended_runs" in rows else set()):
        return None
    found = _ABSENT | {"topic": topic, "body": body, "now": now, "subject": locking.key(run_id)}
    if len(events) == 2:
        found["second_topic"], found["second_body"] = events[1][2:]
    for section, (row,) in rows.items():
        if section == "done_work":
            found["done_slot"] = row["slot"]
        elif section == "ended_runs":
            found["ended_slot"] = row["slot"]
        elif section == "work" and not row["slot"].startswith(LEASE):
            return None
        else:
            found |= row
    return found


def mail(batch: Write, now: float) -> Row | None:
    """None unless it is one signal to a session that has a run."""
    if batch.rows.keys() != {"mail", "holders"} or len(batch.rows["mail"]) != 1:
        return None
    (sent,), (holder,) = batch.rows["mail"], batch.rows["holders"]
    return sent | {"models": holder["models"], "now": now, "subject": locking.key(sent["id"])}
