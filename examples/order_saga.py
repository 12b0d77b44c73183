"""An order saga: reserve the stock, wait a day for the payment, take it, and ship.

If any of that goes wrong, or the order is cancelled, what was begun is undone in reverse.

    python examples/order_saga.py
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, PositiveInt

from reins import Context, NonRetryableError, Reins, RunEndedError
from reins.testing import Sandbox


class Authorisation(BaseModel):
    """The bank's word that an amount may be taken. One that is never captured lapses."""

    id: str
    cents: PositiveInt


class Order(BaseModel):
    number: str
    product: str
    cents: PositiveInt
    country: str
    payment: Authorisation | None = None


@dataclass
class Shop:
    """Stands for a warehouse, a bank and a carrier. Like real ones, they take idempotency keys."""

    reservations: dict[str, str] = field(default_factory=dict)
    captures: dict[str, int] = field(default_factory=dict)
    refunds: dict[str, int] = field(default_factory=dict)
    parcels: dict[str, str] = field(default_factory=dict)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["Shop"]:
        yield self


shop = Shop()
app = Reins(lifespan=shop.connect)


@app.step
def reserve_stock(state: Order, ctx: Context) -> None:
    ctx.deps.reservations[ctx.key] = state.product


@app.step
def release_stock(ctx: Context) -> None:
    ctx.deps.reservations.pop(ctx.original_key, None)


@app.step
def capture_payment(state: Order, ctx: Context) -> None:
    if state.payment is None or state.payment.cents < state.cents:
        raise NonRetryableError(f"The payment does not cover {state.cents} cents.")
    ctx.deps.captures[ctx.key] = state.cents


@app.step
def refund(ctx: Context) -> None:
    # A step is undone once it has started, so there may be nothing to give back.
    if cents := ctx.deps.captures.get(ctx.original_key):
        ctx.deps.refunds[ctx.original_key] = cents


@app.step(max_attempts=5, backoff=[60, 600, 3600])
def ship(state: Order, ctx: Context) -> dict[str, str]:
    if state.country == "AQ":
        raise NonRetryableError("No carrier delivers to Antarctica.")
    return {"parcel": ctx.deps.parcels.setdefault(ctx.key, f"parcel-{state.number}")}


order_saga = app.register(
    app.workflow("order_saga")
    .version("order.v1")
    .max_transitions(4)
    .max_state_bytes(4096)
    .then(reserve_stock, compensate=release_stock)
    .wait_for_signal("payment", "payment", timeout=timedelta(days=1), model=Authorisation)
    .then(capture_payment, compensate=refund)
    .then(ship)
)


def order_placed(webhook: dict[str, Any]) -> str:
    """However often the webhook is delivered, there is one run."""
    order = Order.model_validate(webhook)
    return order_saga.idempotency_key(f"order:{order.number}").dispatch(order)


def payment_authorised(order_number: str, webhook: dict[str, Any]) -> bool:
    """The bank knows only the order's number. False asks it to deliver again later."""
    run_id = app.find_run(f"order:{order_number}")
    if run_id is None:
        return False
    with suppress(RunEndedError):  # It came too late, and so is left to lapse.
        app.signal(run_id, "payment", webhook, idempotency_key=webhook["id"])
    return True


def main() -> None:
    """Three orders, in a sandbox so that a day can pass at once."""
    with Sandbox(app) as sandbox:
        for number, country, pays in ("1", "FR", True), ("2", "FR", False), ("3", "AQ", True):
            for _ in range(2):  # Every webhook is delivered twice.
                order = {"number": number, "product": "kettle", "cents": 2500, "country": country}
                run_id = order_placed(order)
                if pays:
                    payment_authorised(number, {"id": f"payment-{number}", "cents": 2500})
            sandbox.advance(timedelta(days=1))
            status = app.workflow_status(run_id)
            print(f"Order {number} {status.status}: {status.failure or status.state['parcel']}")
    captured, refunded = sum(shop.captures.values()), sum(shop.refunds.values())
    print(f"Captured {captured}, refunded {refunded}, reserved {[*shop.reservations.values()]}")


if __name__ == "__main__":
    main()
