"""The commands that would move a stopped or waiting run on."""

import shlex

from ....application.reins import Reins, runtime_of
from ....domain.commands import controls
from ....domain.errors import RunStateError
from ....domain.status import Status, WorkflowStatus
from ...text import cause_and_way_out


def next_commands(app: Reins, status: WorkflowStatus) -> list[str]:
    pending, failure = status.pending, status.failure
    if status.status is Status.PAUSED:
        return [f"reins workflow resume {status.id}"]
    if status.decisions:
        name, version = shlex.quote(status.decisions[0].name), status.event_version
        which = f"{status.id} --step {name} --if-version {version}"
        return [f"reins workflow {verb} {which}" for verb in ("approve", "reject")]
    if pending:
        return [f"reins workflow signal {status.id} {shlex.quote(s)}" for s in pending.signals]
    if failure and failure.limit and (command := cause_and_way_out(failure.message)[1]):
        return [command]
    try:
        controls.check_retry(runtime_of(app).load(status.id))
    except RunStateError:
        return []
    return [f"reins workflow retry {status.id}"]
