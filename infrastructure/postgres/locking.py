"""What a batch must lock, so that batches which have nothing in common flush together.

A batch shares the log's lock, and locks its subjects: its streams, sessions and meters. That is
enough for the sections below, which touch no rows but those of the batch's subjects.
With any other section, it takes the log's lock alone, and is checked against all before it.
"""

from zlib import crc32

from ..database.writes import Write

_SUBJECT_BY_SECTION = {
    "streams": "id",
    "watches": "run_id",
    **dict.fromkeys(("holders", "mail", "taken_mail", "mail_waits"), "id"),
    **dict.fromkeys(("sessions", "first_runs", "freed_sessions"), "id"),
    "draws": "meter",
    "ceilings": "meter",
    "permits": "meter",
    "premises": "meter",
    "stopped_runs": "meter",
    **dict.fromkeys(("wakes", "ended_waits"), "meter"),
}
_OF_ITS_STREAMS = {
    *("new_runs", "changed_runs", "ended_runs", "tags", "work", "done_work"),
    *("absorbed", "ended_turns", "discarded", "receipts", "continued_runs"),
    "waiting_holds",
    "new_periods",  # Only for the meters in `draws`.
    "keys",  # Their unique index settles a race.
    "open_queues",  # Only read. Whoever pauses a queue is alone.
}
_CONCURRENT = _OF_ITS_STREAMS.union(_SUBJECT_BY_SECTION)
_MAX_LOCKS = 256  # The server's table of locks is small, and so large a batch earns its flush.


def locks(batch: Write) -> str | None:
    """The keys of its subjects as an array, in the one order. None if it must be alone."""
    rows = batch.rows
    # The first sending of a write that is in doubt may still be on its way to the disk.
    if batch.is_in_doubt or not rows.keys() <= _CONCURRENT:
        return None
    subjects = {
        row[column]
        for section, column in _SUBJECT_BY_SECTION.items()
        for row in rows.get(section, ())
    }
    if "absorbed" not in rows:  # Nobody else knows of a new run, unless it was in the inbox.
        subjects.difference_update([row["id"] for row in rows.get("new_runs", ())])
    if len(subjects) > _MAX_LOCKS:
        return None
    return f"{{{','.join(map(str, sorted(map(key, subjects))))}}}"


def key(subject: str) -> int:
    return crc32(subject.encode()) >> 1
