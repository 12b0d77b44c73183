"""What becomes of a run whose write is too large for the database to finish."""

from functools import partial

from ...domain.commands import aborting
from ...domain.failure import Failure
from ...infrastructure.database.cut_short import WriteTooLargeError
from ..handlers.placements import Request
from ..handlers.reports import FailedAttempt, Report, Success
from .decisions import Decision


def lighten(decision: Decision, error: WriteTooLargeError) -> list[Report]:
    """Write its reports one by one. What is too large alone fails its step, or else the run.

    Returns the reports that are given up.
    """
    cached, reports = decision.cached, decision.reports
    if reports and not decision.is_cautious:
        cached.is_heavy = True
        cached.reports.sort(key=lambda report: isinstance(report, Request))  # These may wait.
        return []
    del cached.reports[: len(reports)]
    if reports and isinstance(reports[0], Success):
        attempt = reports[0].attempt
        message = f"The result of {attempt.handler.name!r} cannot be stored. {error}"
        failure = Failure("step_failed", attempt.step, message, "DatabaseError")
        cached.reports.insert(0, FailedAttempt(attempt, failure, may_retry=False))
        return []
    kind = "workflow_failed" if decision.run.definition.code else "step_failed"
    failure = Failure(kind, None, f"The run's progress cannot be stored. {error}", "DatabaseError")
    cached.abort = partial(aborting.abort, cause=failure)
    return reports
