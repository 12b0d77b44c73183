"""The errors that a handler raises to steer its next attempt."""

from . import arguments
from .arguments import Duration
from .errors import ReinsError


class NonRetryableError(ReinsError):
    """Raise this from a handler when another attempt could not help."""


class CallRefusedError(NonRetryableError):
    """A call was not made, since it could not be metered. It is final even as another's cause."""


class RetryLater(ReinsError):
    """Raise this from a handler to be called again `after` a while, using up no attempt."""

    def __init__(self, after: Duration) -> None:
        self.after = arguments.seconds(after, "RetryLater's delay")
        super().__init__(f"Asked to be tried again in {self.after:g} s.")
