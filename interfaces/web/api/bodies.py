"""What requests carry."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WrapValidator

from ....domain.arguments import MAX_COUNT, MAX_NAME_LENGTH, MAX_REASON_LENGTH
from ....domain.events.settings import Overlap, Period

MAX_BATCH = 10_000


def _whole(given: object) -> object:
    """To JSON, 12.0 and 1.2e1 are 12, and many programs write them so."""
    if isinstance(given, float) and given.is_integer() and abs(given) < MAX_COUNT:
        return int(given)
    return given


def _as_one_fault(given: object, check: Callable[[object], object]) -> object:
    """Pydantic would report each member of the union, under a name of its own making."""
    try:
        return check(given)
    except ValidationError:
        raise ValueError(
            f"Input should be a name of 1 to {MAX_NAME_LENGTH} characters or a list of such names"
        ) from None


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
CountOrZero = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
State = dict[str, Any]
Time = Annotated[
    datetime,
    BeforeValidator(lambda given: datetime.fromisoformat(given) if type(given) is str else given),
]


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class Target(Body):
    workflow: Name
    """The name that a worker published."""
    version: Name | None = None
    """By default, the name's current definition."""
    strict: bool = False
    """Refuse a key that was used with another workflow or other input."""
    tags: dict[str, str] | None = None
    queue: Name | None = None
    priority: Annotated[int, BeforeValidator(_whole)] | None = None
    charge_to: Annotated[Name | list[Name] | None, WrapValidator(_as_one_fault)] = None
    """A shared budget, or a list of up to 8."""
    tenant: Name | None = None
    """Whose run it is. Tenants are served in turn."""
    start_at: Time | None = None
    """Nothing starts before then. It needs an offset, as in `2030-01-07T09:00:00+01:00`."""

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Target.model_fields if name != "workflow"}


class Dispatch(Target):
    state: State | None = None


class Batch(Target):
    states: Annotated[list[State], Field(max_length=MAX_BATCH)]
    idempotency_keys: list[Name | None] | None = None
    """One for each state."""


class Signal(Body):
    name: Name
    payload: Any = None


class Decision(Body):
    data: Any = None
    step: Name | None = None
    """The open gate to answer. By default, the oldest."""
    if_version: CountOrZero | None = None
    """The `event_version` of the status that was read. A gate that opened later is refused."""


class Reason(Body):
    reason: Annotated[str, Field(max_length=MAX_REASON_LENGTH)] = ""
    """The history keeps it."""


class LimitFields(BaseModel):
    max_transitions: Count | None = None
    max_for_each_items: Count | None = None
    max_state_bytes: Count | None = None
    max_cost_units: Count | None = None
    max_started_workflows: Count | None = None
    max_tree_cost_units: Count | None = None
    max_tree_workflows: Count | None = None


class Limits(LimitFields, Reason):
    pass


class Fork(Body):
    at: Count | None = None
    """The version of the last event to keep. By default, the latest."""
    state: State | None = None
    """Merged into the fork's state."""


class Current(Reason):
    definition_hash: Name


class Allowance(Body):
    max_cost_units: Count
    per: Period | None = None
    timezone: Name = "UTC"
    warn_at: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of the limit at which a charge records `BudgetWarned`."""


class TopUp(Reason):
    cost_units: Count


class Unit(Body):
    unit: Name | None
    """`usd`, a word such as `tokens`, or null for plain numbers."""


class Retention(Body):
    seconds: float | None
    """For how long an ended tree of runs is kept. Null keeps every run."""


class Capacity(Body):
    cost_units: Count | None
    """Null lifts the limit."""


class Schedule(Dispatch):
    cron: Name
    timezone: Name = "UTC"
    overlap: Overlap = "allow"
    """With `skip`, a tick starts nothing while the last run is unfinished."""
