"""The options of an app, a handler and a dispatch, and their checks."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypedDict

from ..domain import arguments
from ..domain.arguments import Duration, shown
from ..domain.budgets.budget import LIMITS
from ..domain.errors import ArgumentError, DefinitionError

_MAX_PRIORITY = 2**31 - 1


class CallOptions(TypedDict, total=False):
    cost_units: int
    max_attempts: int
    backoff: Sequence[Duration] | None
    timeout: Duration | None
    concurrency_group: str | None
    concurrency_limit: int | None
    rate_limit: float | tuple[int, Duration] | None
    tenant_concurrency_limit: int | None
    tenant_rate_limit: float | tuple[int, Duration] | None


class StepOptions(TypedDict, total=False):
    name: str | None
    cost_units: int
    max_attempts: int
    backoff: Sequence[Duration] | None
    timeout: Duration | None


Overrides = tuple[tuple[str, Any], ...]
"""`StepOptions`, checked."""


class RunOptions(TypedDict, total=False):
    strict: bool
    version: str | None
    tags: Mapping[str, str] | None
    queue: str | None
    priority: int | None
    charge_to: str | Sequence[str] | None
    tenant: str | None
    start_at: datetime | None


class DispatchOptions(RunOptions, total=False):
    idempotency_key: str | None
    connection: object


@contextmanager
def defining(call: str) -> Iterator[None]:
    """Report a bad argument as a wrong definition, naming the call."""
    try:
        yield
    except ArgumentError as error:
        # Where one call is made of another, it is the outer one that the user wrote.
        reason = error.__context__ if isinstance(error.__context__, ArgumentError) else error
        raise DefinitionError(f"{call}: {reason}") from None


if sys.version_info >= (3, 14):
    from annotationlib import Format

    # An annotation may name what is defined later, or only for type checkers.
    signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    signature = inspect.signature


def call_fields(options: Mapping[str, object], *, least_cost: int) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for option, value in options.items():
        if option == "cost_units":
            fields[option] = arguments.count(value, option, least=least_cost)
        elif option == "max_attempts":
            fields[option] = arguments.count(value, option)
        elif option in _OPTIONAL:
            fields[option] = None if value is None else _OPTIONAL[option](value, option)
        else:
            known = ", ".join(CallOptions.__annotations__)
            raise ArgumentError(f"There is no option {option!r}. The options are {known}.")
    return fields


def overrides(given: Mapping[str, object]) -> Overrides:
    for option in given.keys() - StepOptions.__optional_keys__:
        known = ", ".join(StepOptions.__annotations__)
        raise ArgumentError(f"There is no option {option!r}. Those of run.options are {known}.")
    rest = dict(given)
    name = arguments.optional(arguments.name, rest.pop("name", None), "name")
    return ("name", name), *call_fields(rest, least_cost=0).items()


def limits(given: object) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise ArgumentError(f"Limits must map names to numbers, not {shown(given)}.")
    return {
        arguments.choice(limit, "A limit", LIMITS): arguments.count(value, limit)
        for limit, value in given.items()
    }


def lifespan(given: Any) -> Any:
    """Refuse now what would otherwise stop every worker as it starts."""
    if given is None:
        return None
    is_bare = inspect.isasyncgenfunction(given) or inspect.iscoroutinefunction(given)
    if not callable(given) or is_bare or inspect.isgeneratorfunction(inspect.unwrap(given)):
        raise ArgumentError("lifespan must be an async function marked @asynccontextmanager.")
    try:
        signature(given).bind()
    except TypeError as error:
        raise ArgumentError(f"lifespan is called with no arguments: {error}.") from None
    return given


def priority(value: object) -> int:
    return arguments.count(value, "The priority", least=-_MAX_PRIORITY, most=_MAX_PRIORITY)


def _backoff(value: object, what: str) -> tuple[float, ...]:
    if not isinstance(value, list | tuple) or not value:
        raise ArgumentError(f"{what} must be a list of delays, not {shown(value)}.")
    return tuple(arguments.seconds(delay, f"Each delay of {what}") for delay in value)


def _rate(value: object, what: str) -> tuple[int, float]:
    if isinstance(value, list | tuple) and len(value) == 2:
        window = arguments.positive_seconds(value[1], f"The window of {what}")
        return arguments.count(value[0], f"The count of {what}"), window
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-9 < value < 1e9:
        raise ArgumentError(
            f"{what} must be starts per second, or (starts, duration), not {shown(value)}."
        )
    starts = max(int(value), 1)
    return starts, starts / value


_OPTIONAL: dict[str, Callable[[object, str], object]] = {
    "backoff": _backoff,
    "timeout": arguments.positive_seconds,
    "concurrency_group": arguments.name,
    "concurrency_limit": arguments.count,
    "rate_limit": _rate,
    "tenant_concurrency_limit": arguments.count,
    "tenant_rate_limit": _rate,
}
