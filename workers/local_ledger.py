"""Spending outside any run, for a handler that is called alone."""

from concurrent.futures import Future

from ..domain.budget import Budget


class LocalLedger:
    """Holds are refused and counted as a run would, against a budget that is only in memory."""

    def __init__(self, budget: Budget, state_size: int, *, is_cancelled: bool = False) -> None:
        self.is_cancelled = is_cancelled
        self._budget = budget
        self._state_size = state_size

    @property
    def budget(self) -> dict[str, int]:
        return self._budget.shown(self._state_size)

    def place(self, amount: int, *, may_wait: bool) -> Future[int]:
        """A hold's number is its amount, which is all that settling it needs."""
        budget, placed = self._budget, Future[int]()
        budget.require("max_cost_units", budget.cost_units + budget.reserved + budget.held + amount)
        budget.held += amount
        placed.set_result(amount)
        return placed

    def settle(self, hold: int, amount: int) -> Future[None]:
        self._budget.held -= hold
        self._budget.cost_units += amount
        settled = Future[None]()
        settled.set_result(None)
        return settled
