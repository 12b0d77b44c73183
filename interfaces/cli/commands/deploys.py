"""Checking a deploy beforehand, and containing a bad one."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from ....application.history import exports
from ....application.reins import runtime_of
from ....domain.errors import ReinsError
from ....workers.offline import deploy_check
from ...text import counted
from .. import terminal
from ..databases import Db, connect
from ..loading import Target
from ..options import AsJson, Reason
from ..read_only import load_for_reading
from ..terminal import Styled

Queue = Annotated[str, typer.Argument(metavar="NAME", help="The queue.")]


def check(target: Target, as_json: AsJson = False, db: Db = None) -> None:
    """List the unfinished runs that an app's code would strand."""
    count, stranded = 0, []
    # What the user's code prints is no part of the answer.
    with redirect_stdout(sys.stderr), load_for_reading(target, db) as app:
        for finding in deploy_check.check(runtime_of(app)):
            count += 1
            stranded += [finding] if finding.problem else []
    if as_json:
        found = [exports.record(each.run) | {"problem": each.problem} for each in stranded]
        terminal.as_json({"checked": count, "stranded": found})
    else:
        terminal.table([f.run.id, f.run.name, Styled(f.problem or "", "red")] for f in stranded)
    unfinished = counted(count, "unfinished run")
    if stranded:
        raise ReinsError(f"{target} would strand {len(stranded):,} of {unfinished}.")
    if not as_json:
        terminal.say(f"Checked {unfinished}: {target} strands none.")


def set_current(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The workflow.")],
    definition_hash: Annotated[
        str, typer.Argument(metavar="HASH", help="As in the status of a run that you trust.")
    ],
    reason: Reason = "",
    db: Db = None,
) -> None:
    """Choose the definition that dispatches by name get."""
    with connect(db) as app:
        app.set_current(name, definition_hash, reason)
    terminal.say(f"New runs of {name!r} follow the definition {definition_hash}.")


def pause_queue(name: Queue, reason: Reason = "", db: Db = None) -> None:
    """Start no handler on a queue. Those that are running finish."""
    with connect(db) as app:
        app.pause_queue(name, reason)
    terminal.say(f"Paused the queue {name!r}.")


def resume_queue(name: Queue, reason: Reason = "", db: Db = None) -> None:
    """Let a paused queue go on."""
    with connect(db) as app:
        app.resume_queue(name, reason)
    terminal.say(f"Resumed the queue {name!r}.")
