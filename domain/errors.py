"""Every error that Reins raises, and the two that handlers raise to steer a retry."""

from __future__ import annotations

import copyreg
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
        super().__init__(f"{subject} allows {allowed}, and it needs {needed}.")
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


class DatabaseError(ReinsError):
    """The database refused the work, or holds something that Reins cannot read."""


class DatabaseUnavailableError(DatabaseError):
    """The database cannot be reached just now."""


class NonRetryableError(ReinsError):
    """Raise this from a handler when another attempt could not help."""


class RetryLater(ReinsError):
    """Raise this from a handler to be called again `after` a while, using up no attempt."""

    def __init__(self, after: float | timedelta) -> None:
        from .arguments import seconds  # Late, because that module raises these errors.

        self.after = seconds(after, "RetryLater's delay")
        super().__init__(f"Asked to be tried again in {self.after:g} s.")
