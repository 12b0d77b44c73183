"""What an exception from a handler means: a retry, a deferral, a budget's refusal, or the end."""

import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn

from ...domain import arguments
from ...domain.errors import PayloadError
from ...domain.failure import Failure
from ...domain.retries import CallRefusedError, NonRetryableError, RetryLater
from . import reports
from .reports import AttemptState, Report

_CALLERS = (f"{__package__}.attempt", f"{__package__}.layers")
"""A stored traceback leaves out the frames of these modules."""


def report(attempt: AttemptState, error: BaseException) -> Report:
    try:
        return _classified(attempt, error)
    except BaseException:  # noqa: BLE001 (an error's attributes are the user's code too)
        return reports.FailedAttempt(attempt, Failure.of_exception(error, attempt.step))


def final_report(attempt: AttemptState, error: BaseException) -> Report:
    if isinstance(error, PayloadError):
        error = error.with_traceback(None)
    return reports.FailedAttempt(
        attempt, Failure.of_exception(error, attempt.step), may_retry=False
    )


def end_forked_child(error: BaseException) -> NoReturn:
    """As a script would end. The child of `os.fork` has no worker to go back to."""
    status = (error.code or 0) if isinstance(error, SystemExit) else error
    try:
        if isinstance(status, BaseException):
            traceback.print_exception(status)
        elif not isinstance(status, int):
            sys.stderr.write(f"{status}\n")
        sys.stdout.flush()
    finally:
        os._exit(status if isinstance(status, int) else 1)


def _classified(attempt: AttemptState, error: BaseException) -> Report:
    errors = list(_with_causes(error))
    for refused in attempt.refusals:
        if any(refused.error is other for other in errors):
            return reports.UncaughtRefusal(attempt, refused)
    if attempt.making_way:
        return attempt.making_way
    raised = list(_ungrouped(error))
    delays = [each.after for each in raised if isinstance(each, RetryLater)]
    if len(delays) == len(raised):
        return reports.Deferral(attempt, arguments.seconds(max(delays), "RetryLater's delay"))
    failure = Failure.of_exception(error.with_traceback(_below_us(error)), attempt.step)
    finals = [each for each in raised if isinstance(each, NonRetryableError)]
    finals += [each for each in errors if isinstance(each, CallRefusedError)]
    final = finals[0] if finals else None
    if final is not None and final is not error:
        failure = replace(Failure.of_exception(final, attempt.step), traceback=failure.traceback)
    return reports.FailedAttempt(attempt, failure, may_retry=final is None)


def _with_causes(error: BaseException | None, depth: int = 0) -> Iterator[BaseException]:
    """Libraries wrap what a callback raised, and task groups collect it."""
    if error is not None and depth < 10:
        yield error
        yield from _with_causes(error.__cause__, depth + 1)
        for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _with_causes(inner, depth + 1)


def _ungrouped(error: BaseException) -> Iterator[BaseException]:
    pending = [error]
    while pending:
        if isinstance(each := pending.pop(), BaseExceptionGroup):
            pending += reversed(each.exceptions)
        else:
            yield each


def _below_us(error: BaseException) -> Any:
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__name__") in _CALLERS:
        entry = entry.tb_next
    return entry
