"""What the ledger lists and sums, and what a handler may write into it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from .. import arguments
from ..arguments import shown
from ..errors import ArgumentError
from ..values import ids

Kind = Literal["step", "hold", "correction", "compensation"]

KEYS = ("shared_budget", "tenant", "workflow", "step", "day", "month")
"""What usage is summed by, besides a label."""
LABEL = "label:"

MAX_ENTRIES = 16
"""Of a hold's labels, and of its quantities."""
MAX_NAME_LENGTH = 64
MAX_QUANTITY = 10**12  # Millions of the largest still add up within 64 bits.


@dataclass(frozen=True, slots=True)
class Charge:
    """One line of the ledger."""

    id: str
    run_id: str
    step: str
    at: datetime
    kind: Kind
    cost_units: int
    """For a correction it is the difference, which may be below 0."""
    labels: dict[str, str]
    quantities: dict[str, int]
    tenant: str | None
    shared_budgets: list[str]
    corrects: str | None
    """The id of the hold that this puts right."""
    estimated: bool
    """The hold was charged in full for want of a settlement, and has not been corrected."""


@dataclass(frozen=True, slots=True)
class Usage:
    """The sum of the charges that have these keys."""

    keys: tuple[str | None, ...]
    cost_units: int
    quantities: dict[str, int]


@dataclass(frozen=True, slots=True)
class Spent:
    """What a handler says of a hold as it ends."""

    cost_units: int
    labels: dict[str, str] = field(default_factory=dict)
    quantities: dict[str, int] = field(default_factory=dict)
    estimated: bool = False


def charge_id(run_id: str, number: int) -> str:
    """`number` is the version of the event that placed the hold, or else made the charge."""
    return f"{run_id}:{number}"


def run_and_number(charge_id: object) -> tuple[str, int]:
    run_id, _, number = charge_id.partition(":") if isinstance(charge_id, str) else ("", "", "")
    if not (number.isascii() and number.isdigit() and len(number) <= 15):
        raise ArgumentError(f"{shown(charge_id)} is not a charge's id, as app.charges gives them.")
    return ids.run_id(run_id), int(number)


def labels(value: object) -> dict[str, str]:
    return {
        name: "" if text == "" else arguments.name(text, f"The label {name!r}")
        for name, text in _entries(value, "labels").items()
    }


def quantities(value: object) -> dict[str, int]:
    return {
        name: arguments.count(amount, f"The quantity {name!r}", least=0, most=MAX_QUANTITY)
        for name, amount in _entries(value, "quantities").items()
    }


def _entries(value: object, what: str) -> dict[str, object]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{what} must be a dict, not {shown(value)}.")
    if len(value) > MAX_ENTRIES:
        raise ArgumentError(f"A hold can have {MAX_ENTRIES} {what} at most, not {len(value):,}.")
    for name in value:
        if not isinstance(name, str) or not 1 <= len(name) <= MAX_NAME_LENGTH:
            raise ArgumentError(
                f"Each name in {what} must be text of 1 to {MAX_NAME_LENGTH} characters, "
                f"not {shown(name)}."
            )
    return {arguments.name(name, f"A name in {what}"): inner for name, inner in value.items()}
