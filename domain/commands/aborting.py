"""Ending a run that its worker cannot take any further."""

from dataclasses import replace

from ..failure import Failure
from ..run.aggregate import Run
from . import progression


def abort(run: Run, cause: Failure) -> None:
    if not run.is_active:
        return
    if earlier := run.progress.failure:
        message = f"{cause.message} (while cleaning up, after: {earlier})"
        progression.end(run, replace(cause, kind="compensation_failed", message=message))
    else:
        progression.stop(run, cause)


def abort_if_still_at(run: Run, step_run_count: int, cause: Failure) -> None:
    """The function may have gone on in another worker meanwhile."""
    if run.progress.step_run_count <= step_run_count:
        abort(run, cause)
