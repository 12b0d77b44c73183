"""A run's own limits and usage. Reaching a limit is allowed; passing it is not."""

import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import BudgetExceededError, PayloadError
from ..values import sizes
from .meters import MISSING, SHARED

RUN_LIMITS = (
    "max_transitions",
    "max_for_each_items",
    "max_state_bytes",
    "max_cost_units",
    "max_started_workflows",
)
TREE_LIMITS = ("max_tree_cost_units", "max_tree_workflows")
LIMITS = RUN_LIMITS + TREE_LIMITS


class Work(NamedTuple):
    """What a step still needs, to be able to complete."""

    cost_units: int = 0
    started_workflows: int = 0


@dataclass(slots=True)
class Budget:
    limits: dict[str, int] = field(default_factory=dict)
    transitions: int = 0
    cost_units: int = 0
    started_workflows: int = 0
    underway: int = 0
    """The open steps that have begun work. Each has been promised its transition."""
    reserved: int = 0
    """The declared cost of the attempts that are running."""
    held: int = 0
    """The sum of the open holds."""

    def admit(self, work: Work) -> None:
        """Refuse work that the budget could not pay for, before it starts."""
        self.require("max_transitions", self.transitions + 1)
        if work.cost_units:
            self.require("max_cost_units", self.cost_units + work.cost_units)
        if work.started_workflows:
            self.require("max_started_workflows", self.started_workflows + work.started_workflows)

    def admit_transition(self) -> None:
        self.require("max_transitions", self.transitions + self.underway + 1)

    def admit_items(self, count: int) -> None:
        self.require("max_for_each_items", count)
        check_item_count(count)

    def admit_state(self, size: int) -> None:
        self.require("max_state_bytes", size)
        sizes.check_size(size, "The state", sizes.MAX_STATE_BYTES)

    def could_pay(self, cost_units: int) -> bool:
        """Whether this can be paid for if all work in flight is charged nothing."""
        needed = self.cost_units + cost_units
        return not cost_units or needed <= self.limits.get("max_cost_units", needed)

    def has_room(self, cost_units: int) -> bool:
        """Whether this can be paid for even if all work in flight is charged in full."""
        needed = self.cost_units + self.reserved + self.held + cost_units
        return not cost_units or needed <= self.limits.get("max_cost_units", needed)

    def has_room_for_state(self, size: int) -> bool:
        return size <= min(self.limits.get("max_state_bytes", size), sizes.MAX_STATE_BYTES)

    def has_transition_left(self) -> bool:
        needed = self.transitions + self.underway + 1
        return needed <= self.limits.get("max_transitions", needed)

    def shown(self, state_size: int) -> dict[str, int]:
        return self.limits | {
            "transitions": self.transitions,
            "cost_units": self.cost_units,
            "started_workflows": self.started_workflows,
            "public_state_bytes": state_size,
        }

    def require(self, limit: str, needed: int) -> None:
        allowed = self.limits.get(limit)
        if allowed is not None and needed > allowed:
            raise BudgetExceededError(limit, allowed, needed)


def check_item_count(count: int) -> None:
    if count > sizes.MAX_ITEMS:
        raise PayloadError(f"{count:,} items are more than the limit of {sizes.MAX_ITEMS:,}.")


def shortfall(error: BudgetExceededError) -> int:
    """The top-up that would answer this refusal, or 0 if none would."""
    can_be_topped_up = error.limit == SHARED and error.allowed != MISSING
    return max(error.needed - error.allowed, 1) if can_be_topped_up else 0


def way_out(run_id: str, error: BudgetExceededError, top_up: int = 0) -> str:
    """The command that lets a run go on after this refusal stopped it."""
    limit, needed, owner = error.limit, error.needed, error.owner
    if top_up:
        return f"reins budget top-up {shlex.quote(owner or '')} --cost-units {top_up}"
    if limit == SHARED:
        return (
            f"reins budget set {shlex.quote(owner or '')} --max-cost-units {needed}"
            f" && reins workflow retry {run_id}"
        )
    if error.allowed == MISSING:
        return f"reins workflow import {owner}.json && reins workflow retry {run_id}"
    return f"reins workflow raise-budget {owner or run_id} --{limit.replace('_', '-')} {needed}"
