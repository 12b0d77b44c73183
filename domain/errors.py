"""Every error that Reins raises."""

import copyreg
from typing import Any

from .failure import Failure


class ReinsError(Exception):
    """The base of every error from Reins."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the constructor again, which fails for errors with more arguments.
        return copyreg.__newobj__, (type(self), *self.args), vars(self)  # type: ignore[attr-defined]


class ArgumentError(ReinsError, ValueError):
    """A call was given something that it cannot use."""


class DefinitionError(ArgumentError):
    """A workflow or a handler is defined wrongly."""


class InvalidExportError(ArgumentError):
    """A document is not an export, was changed, or tells of a run that could not have happened."""


class PayloadError(ReinsError, ValueError):
    """A value cannot be stored, or passes a hard limit."""


class BudgetExceededError(ReinsError):
    """Usage would reach `needed`, and `limit` allows only `allowed`."""

    def __init__(self, limit: str, allowed: int, needed: int, owner: str | None = None) -> None:
        subject = f"the shared budget {owner!r}" if limit == "shared_budget" else limit
        absence = "" if allowed else " That budget is not in this database."
        super().__init__(f"{subject} allows {allowed}, and it needs {needed}.{absence}")
        self.limit = limit
        self.allowed = allowed
        self.needed = needed
        self.owner = owner
        """The name of the shared budget, or the id of the run that heads the tree."""


class IdempotencyConflictError(ReinsError):
    """A strict key was used before, with another workflow or other input."""


class WorkflowNotFoundError(ReinsError, LookupError):
    """No definition is known by that name or hash."""


class RunNotFoundError(ReinsError, LookupError):
    """No run has that id."""


class RunStateError(ReinsError):
    """The command does not apply to the run as it stands."""


class RunEndedError(RunStateError):
    """The command came after the run had ended."""


class RunFailedError(ReinsError):
    """The run failed or was cancelled, so it has no result."""

    def __init__(self, message: str, *, run_id: str, failure: Failure) -> None:
        super().__init__(message)
        self.run_id = run_id
        self.failure = failure


class StepFailedError(ReinsError):
    """A step cannot succeed. A workflow written as code may catch this."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"The step {failure.step!r} failed: {failure}")
        self.failure = failure


class SignalTimeoutError(StepFailedError, TimeoutError):
    """In a workflow written as code: the signal did not come in time."""


class NotDurableError(ReinsError):
    """A workflow written as code did something that could not be replayed after a restart."""


class ResultTimeoutError(ReinsError, TimeoutError):
    """The run had not ended when the wait ran out. The run itself goes on."""


class NoReplyError(ReinsError):
    """No reply to the signal will come, unless its run is retried. The message says why."""


class UnknownReceiptError(NoReplyError, RunNotFoundError):
    """No signal has that receipt, or its run has been purged."""


class DatabaseError(ReinsError):
    """The database refused the work, or holds something that Reins cannot read."""


class DatabaseUnavailableError(DatabaseError):
    """The database cannot be reached just now."""


class DamagedStreamError(DatabaseError):
    def __init__(self, stream_id: str, version: int | None, cause: object) -> None:
        """With no version, it is a command that waits in the inbox."""
        what = "A waiting command" if version is None else f"Event {version}"
        reason = " ".join(str(cause).split())[:300]
        super().__init__(f"{what} of {stream_id} cannot be read: {reason}")


def needs_extra(what: str, extra: str, missing: str | None) -> str:
    return (
        f"{what} needs the extra {extra!r} ({missing} is missing). Install Reins with it: "
        f'pip install ".[{extra}]" in its folder, or "reins[{extra}] @ URL".'
    )
