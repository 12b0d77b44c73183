"""A `Context` for calling one handler alone."""

from collections.abc import Callable
from typing import Any

from ..domain.budgets.budget import Budget
from ..workers.handlers.context import Context, LocalAccount
from ..workers.handlers.output import LocalOutput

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
    last_checkpoint: object = None,
    on_emit: Callable[[Any], object] | None = None,
    on_checkpoint: Callable[[Any], object] | None = None,
) -> Context:
    """Its `spend` is refused beyond `max_cost_units`, and counted in `budget["cost_units"]`.

    `on_emit` and `on_checkpoint` are called with each value, as it would be read back.
    """
    limits = {} if max_cost_units is None else {"max_cost_units": max_cost_units}
    account = LocalAccount(Budget(limits), state_size=1, is_cancelled=cancelled)
    output, key = LocalOutput(last_checkpoint, on_emit, on_checkpoint), key or f"{run_id}:1:0"
    return Context(run_id, step, attempt, key, original_key, deps, account, output)
