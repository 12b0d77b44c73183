"""A FastAPI service whose rows and workflow commands are committed in one transaction.

There is never an order without its run, nor a run without its order. It needs FastAPI, uvicorn and
SQLAlchemy, and uses the database in $REINS_DATABASE_URL.

reins worker examples.order_service:app
uvicorn examples.order_service:api
curl -X PUT localhost:8000/orders/1 --json '{"item": "lamp"}'
curl -X POST localhost:8000/orders/1/payment --json '{"reference": "p-17"}'
curl localhost:8000/orders/1
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy import create_engine
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from reins import Context, Reins, RunEndedError

URL = os.environ.get("REINS_DATABASE_URL", "sqlite:///reins.db")

app = Reins(URL)
engine = create_engine(URL.replace("postgresql://", "postgresql+psycopg://", 1))
sessions = sessionmaker(engine)


class Table(DeclarativeBase):
    pass


class Order(Table):
    __tablename__ = "orders"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    item: Mapped[str]
    run_id: Mapped[str]
    payment: Mapped[str | None] = mapped_column(unique=True)


class Purchase(BaseModel):
    item: str = Field(max_length=200)


class Payment(BaseModel):
    reference: str = Field(max_length=200)


@app.step
def ship(state: dict[str, Any], ctx: Context) -> dict[str, Any]:
    """Your call to the carrier goes here. `ctx.key` lets it recognise a second try."""
    return {"parcel": f"{state['item']} ({ctx.key})"}


fulfilment = app.register(
    app.workflow("fulfilment")
    .max_transitions(5)
    .wait_for_signal("paid", model=Payment, timeout=timedelta(days=7))
    .then(ship)
)


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    Table.metadata.create_all(engine)
    with app:
        yield
    engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.put("/orders/{number}", status_code=201)
def place_order(number: int, purchase: Purchase) -> dict[str, str]:
    try:
        with sessions.begin() as session:
            run_id = fulfilment.dispatch(purchase, connection=session)
            session.add(Order(number=number, item=purchase.item, run_id=run_id))
    except IntegrityError:  # The dispatch was rolled back with the row.
        raise HTTPException(409, "That order has been placed already.") from None
    return {"run_id": run_id}


@api.post("/orders/{number}/payment", status_code=204)
def pay(number: int, payment: Payment) -> None:
    try:
        with sessions.begin() as session:
            order = find_order(session, number)
            if order.payment not in (None, payment.reference):
                raise HTTPException(409, "That order has been paid already.")
            app.signal(order.run_id, "paid", payment, idempotency_key="paid", connection=session)
            order.payment = payment.reference
    except IntegrityError:
        raise HTTPException(409, "That payment was for another order.") from None
    except RunEndedError:
        raise HTTPException(409, "That order has lapsed.") from None


@api.get("/orders/{number}")
def show_order(number: int) -> dict[str, Any]:
    with sessions() as session:
        order = find_order(session, number)
    status = app.workflow_status(order.run_id)
    return {"item": order.item, "status": status.status, "parcel": status.state.get("parcel")}


def find_order(session: Session, number: int) -> Order:
    if order := session.get(Order, number, with_for_update=True):
        return order
    raise HTTPException(404, "There is no such order.")
