"""A `Context` for calling one handler alone."""

from concurrent.futures import Future

from ..domain.budget import Budget
from ..workers.context import Context

_RUN_ID = "00000000-0000-7000-8000-000000000000"


def make_context(
    *,
    run_id: str = _RUN_ID,
    step: str = "step",
    attempt: int = 1,
    key: str | None = None,
    original_key: str | None = None,
    deps: object = None,
    max_cost_units: int | None = None,
    cancelled: bool = False,
) -> Context:
    """Its `spend` is refused beyond `max_cost_units`, and counted in `budget["cost_units"]`."""
    limits = {} if max_cost_units is None else {"max_cost_units": max_cost_units}
    ledger = _Ledger(Budget(limits), is_cancelled=cancelled)
    return Context(run_id, step, attempt, key or f"{run_id}:1:0", original_key, deps, ledger)


class _Ledger:
    def __init__(self, budget: Budget, *, is_cancelled: bool) -> None:
        self.is_cancelled = is_cancelled
        self._budget = budget

    @property
    def budget(self) -> dict[str, int]:
        return self._budget.shown(state_size=1)

    def place(self, amount: int, *, may_wait: bool) -> Future[int]:
        """A hold's number is its amount, which is all that settling it needs."""
        budget, placed = self._budget, Future[int]()
        budget.require("max_cost_units", budget.cost_units + budget.held + amount)
        budget.held += amount
        placed.set_result(amount)
        return placed

    def settle(self, hold: int, amount: int) -> Future[None]:
        self._budget.held -= hold
        self._budget.cost_units += amount
        settled = Future[None]()
        settled.set_result(None)
        return settled
