"""Letting an exception keep its class on the way from a step to the agent that asked for it.

Agents catch errors by class, to fall back on another model for instance. The step must still fail,
or `app.retry` could not repeat it. So the class and its plain attributes go in a note, which is the
last line of the traceback that the failure stores.
"""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from reins import NonRetryableError, StepFailedError

_PREFIX = "The agent is given: "
_MAX_NOTE_LENGTH = 3_000  # Of a long traceback, the last 4,000 characters are kept.


def describe(error: Exception) -> None:
    error.add_note(_note(error))


def as_final(error: Exception) -> Exception:
    """An error of the same name and message, after which no attempt is made."""
    final: Exception = _final_class(type(error).__name__)(str(error))
    final.add_note(_note(error))
    return final


def restored(failed: StepFailedError) -> StepFailedError:
    """The same failure, which is also of the class that the step raised if that can be made."""
    line = (failed.failure.traceback or "").rstrip().rpartition("\n")[2]
    if not line.startswith(_PREFIX):
        return failed
    try:
        name, depth, args, attributes = json.loads(line.removeprefix(_PREFIX))
        namesakes = [kind for kind in _classes(Exception) if _name(kind) == name]
        original: Any = min(reversed(namesakes), key=lambda kind: abs(len(kind.__mro__) - depth))
        error: StepFailedError = original.__new__(_also_failed(original))
        error.args = tuple(args)
        vars(error).update(attributes, failure=failed.failure)
    except (TypeError, ValueError):
        return failed
    return error


def _note(error: Exception) -> str:
    """The shortest values are kept, and the others become None."""
    values: dict[Any, Any] = {**dict(enumerate(error.args)), **vars(error)}
    values.pop("__notes__", None)
    room = _MAX_NOTE_LENGTH - len(json.dumps([_name(type(error)), dict.fromkeys(values)]))
    for size, key in sorted((_size(value), str(key)) for key, value in values.items()):
        if (room := room - size) < 0:
            values[int(key) if key.isdecimal() else key] = None
    args = [values.pop(index) for index in range(len(error.args))]
    return _PREFIX + json.dumps([_name(type(error)), len(type(error).__mro__), args, values])


def _size(value: object) -> int:
    try:
        return len(json.dumps(value))
    except (TypeError, ValueError, RecursionError):
        return _MAX_NOTE_LENGTH


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _classes(kind: type[Exception]) -> Iterator[type[Exception]]:
    """Those that are loaded. What a history says must never decide what is imported."""
    yield kind
    for subclass in kind.__subclasses__():
        yield from _classes(subclass)


@cache
def _final_class(name: str) -> type[NonRetryableError]:
    return type(name, (NonRetryableError,), {"__module__": __name__})


@cache
def _also_failed(original: type[Exception]) -> Any:
    bases = (
        (StepFailedError,) if issubclass(StepFailedError, original) else (original, StepFailedError)
    )
    members = {"__module__": __name__, "__str__": lambda self: self.failure.message}
    return type(original.__name__, bases, members)
