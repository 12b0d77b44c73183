"""Checking chunks and checkpoints. The log cannot rebuild them, so damage is only reported."""

from collections.abc import Iterator

from ...chunks import reading
from ..reading import Moment, read
from .findings import Difference, Finding


def findings(moment: Moment) -> Iterator[Finding]:
    for table, run_id in moment.rows("chunks.strays"):
        yield Finding(None, [Difference(table, run_id, "it has rows of a run that is not there")])
    for run_id, last, first, body in moment.rows("chunks.bodies"):
        stored = body or read(moment, "chunks.body", id=run_id, position=last)[0][0]
        if damage := _damage(stored, last - first + 1):
            yield Finding(None, [Difference("reins_chunks", run_id, f"row {last} {damage}")])
    for run_id, visit, task, body in moment.rows("chunks.checkpoints"):
        stored = body or moment.fetch("checkpoint", id=run_id, visit=visit, task=task)[0][0]
        if damage := _damage(stored):
            yield Finding(None, [Difference("reins_emitters", run_id, f"a checkpoint {damage}")])


def _damage(body: bytes, count: int | None = None) -> str | None:
    try:
        reading.decoded(body, count)
    except ValueError as error:
        return f"cannot be read: {error}"
    return None
