"""What a handler is told of its attempt, and how it spends."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from ...domain import arguments
from ...domain.budgets import ledger
from ...domain.budgets.budget import Budget
from ...domain.budgets.ledger import Spent
from ...domain.errors import ArgumentError, DatabaseError
from .output import Output


# Handlers often catch Exception to retry; that must not let them spend without a hold.
class Halted(BaseException):
    """The attempt may not go on: it was closed, or must make way for other work on its budget."""


class Account(Protocol):
    """The attempt's side of a context."""

    is_cancelled: bool

    @property
    def budget(self) -> Mapping[str, int]: ...

    def place(self, amount: int, labels: dict[str, str], *, may_wait: bool) -> Future[int]: ...

    def require_no_own_lock(self) -> None: ...

    def withdraw(self, placement: Future[int]) -> None: ...

    def settle(self, hold: int, spent: Spent) -> Future[None]: ...


@dataclass(frozen=True, slots=True)
class Context:
    """A handler gets this by declaring the parameter `ctx`."""

    run_id: str
    step: str
    attempt: int
    key: str
    """The same on each attempt of this step or item, until a loop returns. For outside services."""
    original_key: str | None
    """In a compensation: the `key` of the step that is being undone."""
    deps: Any = field(repr=False)
    """What the app's `lifespan` yielded."""
    _account: Account = field(repr=False)
    _output: Output = field(repr=False)

    @property
    def budget(self) -> Mapping[str, int]:
        """The run's limits and usage, as of this attempt's start or its latest settlement."""
        return dict(self._account.budget)

    @property
    def cancelled(self) -> bool:
        """True once this attempt's result is no longer wanted. A long handler may then return."""
        return self._account.is_cancelled

    @property
    def last_checkpoint(self) -> Any:
        """The latest that earlier attempts of this step or item gave to `checkpoint`, or None."""
        return self._output.last_checkpoint()

    def checkpoint(self, value: object) -> None:
        """Note how far the work has got, for the next attempt. It returns at once."""
        self._output.checkpoint(value)

    def emit(self, value: object) -> None:
        """Add a value to the run's stream. It returns at once. A failed attempt's are reset."""
        self._output.emit(value)

    async def flush(self) -> None:
        """Wait until the latest checkpoint, and all that was emitted, are stored."""
        await self._output.flush()

    def spend(
        self,
        up_to: int,
        labels: Mapping[str, str] | None = None,
        *,
        settle_in_background: bool = False,
    ) -> "Hold":
        """Set cost units aside, durably, for the length of a `with` or `async with` block.

        `labels` are what `app.usage` can sum by. They outlive a purge: put no personal data there.
        With `settle_in_background`, the handler goes on while the settlement is committed.
        """
        up_to = arguments.count(up_to, "up_to", least=0)
        is_awaited = not settle_in_background
        return Hold(self._account, up_to, labels, is_awaited=is_awaited)


class LazyContext:
    """The attempt does not keep its context, as that cycle would outlive the handler."""

    __slots__ = ("_context", "_deps", "_make")

    def __init__(self, make: Callable[[object], Context], deps: object) -> None:
        self._make = make
        self._deps = deps
        self._context: Context | None = None

    def __call__(self) -> Context:
        self._context = self._context or self._make(self._deps)
        return self._context


context_source = ContextVar[Callable[[], Context] | None]("reins_context", default=None)
"""A function, since most handlers never ask for theirs."""


def current_context() -> Context | None:
    """The running handler's `Context`, whether or not it declares `ctx`. Elsewhere, None."""
    source = context_source.get()
    return source() if source else None


class Hold:
    """Entering raises `BudgetExceededError` if it does not fit. Unsettled, it is all charged."""

    def __init__(
        self,
        account: Account,
        up_to: int,
        labels: Mapping[str, str] | None = None,
        *,
        is_awaited: bool = True,
    ) -> None:
        self.up_to = up_to
        self._labels = ledger.labels(labels)
        self._account = account
        self._number: int | None = None
        self._settlement: Future[None] | None = None
        self._is_async = False
        self._is_awaited = is_awaited

    def settle(self, cost_units: int, quantities: Mapping[str, int] | None = None) -> None:
        """Record what was really spent, and release the rest. `quantities` count what it bought."""
        cost_units = arguments.count(cost_units, "What is settled", least=0)
        self._settle(Spent(cost_units, self._labels, ledger.quantities(quantities)))

    def __enter__(self) -> Self:
        # Blocking the loop would keep the very holds that are waited for from being settled.
        self._number = self._place(may_wait=asyncio._get_running_loop() is None).result()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._settlement:
            self._settle(Spent(self.up_to, self._labels, estimated=True))

    async def __aenter__(self) -> Self:
        self._is_async = True
        placement = self._place(may_wait=True)
        try:
            self._number = await asyncio.wrap_future(placement)
        except asyncio.CancelledError:
            self._account.withdraw(placement)
            placement.add_done_callback(self._release)
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()
        if self._settlement and self._is_awaited:
            await asyncio.wrap_future(self._settlement)

    def _place(self, *, may_wait: bool) -> Future[int]:
        if self._number is not None:
            raise ArgumentError("A hold is entered once. Call ctx.spend again for another.")
        self._account.require_no_own_lock()
        return self._account.place(self.up_to, self._labels, may_wait=may_wait)

    def _settle(self, spent: Spent) -> None:
        if self._number is None or self._settlement:
            raise ArgumentError("A hold is settled once, inside its with block.")
        self._settlement = self._account.settle(self._number, spent)
        if self._is_awaited and not self._is_async:
            with suppress(DatabaseError):  # It is then committed once the handler lets go.
                self._account.require_no_own_lock()
                self._settlement.result()

    def _release(self, placement: Future[int]) -> None:
        """Its block was never entered, so nothing can have been spent."""
        if not placement.exception():
            self._account.settle(placement.result(), Spent(0))


class LocalAccount:
    """For a handler that is called alone: holds count against a budget that is only in memory."""

    def __init__(self, budget: Budget, state_size: int, *, is_cancelled: bool = False) -> None:
        self.is_cancelled = is_cancelled
        self._budget = budget
        self._state_size = state_size

    @property
    def budget(self) -> dict[str, int]:
        return self._budget.shown(self._state_size)

    def require_no_own_lock(self) -> None:
        pass

    def place(self, amount: int, labels: dict[str, str], *, may_wait: bool) -> Future[int]:
        """A hold's number is its amount, which is all that settling it needs."""
        budget, placed = self._budget, Future[int]()
        budget.require("max_cost_units", budget.cost_units + budget.reserved + budget.held + amount)
        budget.held += amount
        placed.set_result(amount)
        return placed

    def withdraw(self, placement: Future[int]) -> None:
        """No hold waits here."""

    def settle(self, hold: int, spent: Spent) -> Future[None]:
        self._budget.held -= hold
        self._budget.cost_units += spent.cost_units
        settled = Future[None]()
        settled.set_result(None)
        return settled
