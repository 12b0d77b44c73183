"""Meters count across runs: a tree's or a tenant's spending, and a group's work in flight.

One run's stream cannot fence them, so the commit that opens an attempt checks them again.
"""

import json
import math
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from ..errors import BudgetExceededError
from .lines import CLOSED, Line, Room

TREE_COST = "max_tree_cost_units"
TREE_WORKFLOWS = "max_tree_workflows"
SHARED = "shared_budget"
CAPACITY = "capacity"
CONCURRENCY = "concurrency"
RATE = "rate"
TENANT_CONCURRENCY = "tenant_concurrency"
TENANT_RATE = "tenant_rate"
OWN_COST = "max_cost_units:"
"""Names a run's own budget in a gate. Its stream fences that, so no meter is kept for it."""

MISSING = 0
"""The ceiling of a budget that this database lacks. No limit that can be set is so low."""

_new = tuple.__new__  # Twice as quick as the class, and every step on a budget makes a dozen.
_UNLIMITED = 2**62
_BUDGETS = (TREE_COST, TREE_WORKFLOWS, SHARED)


def meter(kind: str, owner: str) -> str:
    return f"{kind}:{owner}"


def of_tenant(kind: str, group: str, tenant: str | None) -> str:
    return meter(kind, json.dumps([group, tenant], ensure_ascii=False, separators=(",", ":")))


def is_of_a_group(name: str) -> bool:
    """Whether it limits a group of handlers for all tenants together."""
    return kind_and_owner(name)[0] in (CAPACITY, CONCURRENCY, RATE)


def kind_and_owner(name: str) -> tuple[str, str]:
    kind, _, owner = name.partition(":")
    return kind, owner


def witnesses(name: str) -> tuple[str, ...]:
    """If a budget exists, one of these has a ceiling. A tree may have either of its two limits."""
    kind, owner = kind_and_owner(name)
    if kind in (TREE_COST, TREE_WORKFLOWS):
        return meter(TREE_COST, owner), meter(TREE_WORKFLOWS, owner)
    return (name,) if kind == SHARED else ()


class Amounts(NamedTuple):
    """A meter's figures, one run's share of them, or a change to them."""

    spent: int = 0
    reserved: int = 0
    held: int = 0

    def plus(self, other: "Amounts") -> "Amounts":
        return _new(Amounts, (self[0] + other[0], self[1] + other[1], self[2] + other[2]))

    def minus(self, other: "Amounts") -> "Amounts":
        return _new(Amounts, (self[0] - other[0], self[1] - other[1], self[2] - other[2]))


@dataclass(slots=True)
class Reading:
    amounts: Amounts = Amounts()  # noqa: RUF009 (a tuple)
    ceiling: int | None = None
    frees_at: datetime | None = None
    """When time alone makes room: a new period begins, or a start leaves a rate's window."""
    warn_at: float | None = None
    is_warned: bool = False
    """By a decision of this batch."""
    topped_up: int = 0
    """How much of the ceiling lasts only as long as the period."""
    template: str | None = None
    """The meter of the template that it follows."""
    kept_free: int = 0
    """What new steps must leave for the holds that wait."""
    line: Line = field(default_factory=Line, compare=False)

    @property
    def room(self) -> Room:
        ceiling = _UNLIMITED if self.ceiling is None else self.ceiling
        return Room(ceiling - sum(self.amounts), ceiling - self.amounts.spent)

    def has_room(self, amount: int) -> bool:
        """A short cut past the gates, for when nothing waits and this plainly fits."""
        return not self.kept_free and (
            self.ceiling is None or sum(self.amounts) + amount <= self.ceiling
        )

    def is_unmoved_by(self, change: int) -> bool:
        """Whether it is too far from its limit and its warning for so much to matter."""
        is_near_warning = self.warn_at and abs(self.warns_from - self.amounts.spent) <= change
        return self.ceiling is not None and self.has_room(change) and not is_near_warning

    @property
    def warns_from(self) -> int:
        return _share_of(self.ceiling or 0, self.warn_at or 0)


@lru_cache(maxsize=1024)
def _share_of(ceiling: int, share: float) -> int:
    """The share is taken as it was written: as floats, 0.07 * 100 is more than 7."""
    return math.ceil(Fraction(repr(share)) * ceiling)


@dataclass(frozen=True, slots=True)
class Gate:
    """Work may start when the meter has room for `amount`."""

    meter: str
    amount: int
    ceiling: int | None = None
    """Set when the limit comes with the step, and not with the meter."""
    is_tentative: bool = False
    """The room is for a hold that the handler may do without, so it must be told of a refusal."""

    def room(self, reading: Reading) -> int:
        """How many times the amount fits just now."""
        ceiling = self.ceiling or reading.ceiling
        if ceiling is None:
            return _UNLIMITED
        spent, reserved, held = reading.amounts
        taken = spent + reserved + (held if self.is_tentative else max(held, reading.kept_free))
        is_free = not self.amount and kind_and_owner(self.meter)[0] in _BUDGETS
        least = int(is_free and reading.kept_free != CLOSED)  # It fits even a budget that is spent.
        return max(ceiling - taken, least) // max(self.amount, 1)

    def refusal(self, reading: Reading) -> BudgetExceededError | None:
        """The error, if this is a budget and what has been spent leaves too little."""
        kind, owner = kind_and_owner(self.meter)
        needed = reading.amounts.spent + self.amount
        if kind in _BUDGETS and reading.ceiling is not None and needed > reading.ceiling:
            return BudgetExceededError(kind, reading.ceiling, needed, owner)
        return None

    def is_hopeless(self, reading: Reading) -> bool:
        """Whether there is nothing to wait for."""
        waits_for_period = reading.frees_at and not self.is_tentative
        return not waits_for_period and self.refusal(reading) is not None

    def __str__(self) -> str:
        kind, owner = kind_and_owner(self.meter)
        if kind in (TENANT_CONCURRENCY, TENANT_RATE):
            group, tenant = json.loads(owner)
            whom = "runs with no tenant" if tenant is None else f"the tenant {tenant!r}"
            return _DESCRIPTIONS[kind].format(group, whom)
        return _DESCRIPTIONS[kind].format(owner)


_DESCRIPTIONS = {
    "max_cost_units": "the run's own budget",
    TREE_COST: "the budget of the tree under {}",
    SHARED: "the shared budget {!r}",
    CAPACITY: "the capacity of the group {!r}",
    CONCURRENCY: "the concurrency limit of the group {!r}",
    RATE: "the rate limit of the group {!r}",
    TENANT_CONCURRENCY: "the concurrency limit of the group {!r} for {}",
    TENANT_RATE: "the rate limit of the group {!r} for {}",
}
