"""Why an attempt, a step or a run did not succeed."""

import traceback
from dataclasses import dataclass, field
from typing import Self

WORKER_LOST = "WorkerLost"
"""The `error_type` of an attempt whose worker's lease ran out."""

_MAX_TYPE_LENGTH = 200
_MAX_MESSAGE_LENGTH = 2_000
_MAX_TRACEBACK_LENGTH = 8_000


@dataclass(frozen=True, slots=True)
class Failure:
    """`error_type` and `traceback` are set for an exception; the last four for a budget."""

    kind: str
    step: str | None
    message: str
    error_type: str | None = None
    traceback: str | None = None
    limit: str | None = None
    allowed: int | None = None
    needed: int | None = None
    owner: str | None = field(default=None, compare=False)
    """The shared budget that refused, or the head of the tree. Release 0.1 stored none here."""

    @classmethod
    def of_exception(cls, error: BaseException, step: str | None) -> Self:
        name = _storable(type(error).__name__, _MAX_TYPE_LENGTH)
        try:
            report = traceback.TracebackException.from_exception(error)
            message, lines = str(report), list(report.format())
        except BaseException:  # noqa: BLE001 (its attributes, notes and causes are the user's code)
            message, lines = _message_of(error), traceback.format_tb(error.__traceback__)
        return cls(
            "step_failed",
            step,
            _storable(message or name, _MAX_MESSAGE_LENGTH),
            name,
            _storable("".join(lines), _MAX_TRACEBACK_LENGTH),
        )

    def __str__(self) -> str:
        return f"{self.error_type}: {self.message}" if self.error_type else self.message


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:  # noqa: BLE001 (the message says so, as `traceback`'s would)
        return "<exception str() failed>"


def _storable(text: str, max_length: int) -> str:
    if len(text) > max_length:
        text = f"{text[: max_length // 2]} … {text[-max_length // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
