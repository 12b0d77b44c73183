"""The routes. They keep nothing: the conversations and the money are all in Reins."""

from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import Cookie, Depends, FastAPI, Header, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from reins import BudgetExceededError, NoReplyError, RunStateError, WorkflowStatus, usd

from .agent import app, conversation

ORGANISATION = "org:shop"
TOP_UP = usd("0.05")

site = FastAPI()


def signed_in(customer: Annotated[Literal["1", "2"], Cookie()] = "1") -> str:
    """Your own login goes here. In this example, anyone is any customer, and staff too."""
    return customer


@dataclass
class Chat:
    """Its key has the customer in it, so nobody reaches another's by its id."""

    chat_id: UUID
    customer: Annotated[str, Depends(signed_in)]

    @property
    def key(self) -> str:
        return f"chat:{self.customer}:{self.chat_id}"

    @property
    def budgets(self) -> dict[str, str]:
        return {"chat": self.key, "user": f"user:{self.customer}", "org": ORGANISATION}

    def status(self) -> WorkflowStatus | None:
        latest = next(app.list_workflows(tags={"chat": self.key}, limit=1), None)
        return latest and app.workflow_status(latest.id)


OwnChat = Annotated[Chat, Depends()]


class Question(BaseModel):
    request_id: UUID
    text: str = Field(min_length=1, max_length=2000)


class Payment(BaseModel):
    payment_id: UUID
    scope: Literal["chat", "user", "org"]


class Verdict(BaseModel):
    name: str
    version: int = Field(ge=1)
    is_approved: bool


@site.get("/api/chats/{chat_id}")
def show_chat(chat: OwnChat) -> dict[str, Any]:
    status = chat.status()
    return {
        "budgets": {scope: app.shared_budget(name) for scope, name in chat.budgets.items()},
        "turns": status.state.get("turns", []) if status else [],
        "decisions": status.decisions if status else [],
        "version": status and status.event_version,
        "stopped_by": status and status.failure and status.failure.owner,
    }


@site.post("/api/chats/{chat_id}/questions")
def ask(chat: OwnChat, question: Question) -> dict[str, str]:
    budgets = [*chat.budgets.values()]
    session = app.session(
        conversation, chat.key, charge_to=budgets, tenant=budgets[1], tags={"chat": chat.key}
    )
    try:
        receipt = app.signal(session, "say", question.text, str(question.request_id))
    except BudgetExceededError:
        raise HTTPException(402, "This conversation has run out of money.") from None
    return {"receipt": receipt.id}


def resume_after(
    last_event_id: Annotated[str, Header(pattern=r"^([0-9]{1,15}|end)$")] = "0",
) -> int:
    if last_event_id == "end":
        raise HTTPException(204)  # This tells the browser to stop connecting.
    return int(last_event_id)


@site.get("/api/answers/{receipt}", response_class=EventSourceResponse)
async def follow(
    receipt: str, after: Annotated[int, Depends(resume_after)]
) -> AsyncIterator[ServerSentEvent]:
    """A receipt follows from its request's random id, so only the asker knows it."""
    is_unanswerable = False
    try:
        async for chunk in app.aio.stream(receipt, after):
            yield ServerSentEvent(id=str(chunk.position), event=chunk.kind, data=asdict(chunk))
    except (BudgetExceededError, NoReplyError) as error:
        is_unanswerable = isinstance(error, NoReplyError)  # A top-up would undo the other.
    yield ServerSentEvent(id="end", event="end", data={"is_unanswerable": is_unanswerable})


@site.post("/api/chats/{chat_id}/top-ups", status_code=204)
def top_up(chat: OwnChat, payment: Payment) -> None:
    """In a real shop, your payment provider's webhook does this."""
    app.top_up(chat.budgets[payment.scope], TOP_UP, idempotency_key=str(payment.payment_id))


@site.post("/api/chats/{chat_id}/verdicts", status_code=204)
def decide(chat: OwnChat, verdict: Verdict) -> None:
    if not (status := chat.status()):
        raise HTTPException(404, "There is no such conversation.")
    answer = app.approve if verdict.is_approved else app.reject
    reason = None if verdict.is_approved else "A colleague has declined this refund."
    try:
        answer(status.id, reason, step=verdict.name, if_version=verdict.version)
    except RunStateError:
        raise HTTPException(409, "That refund has been decided already.") from None


@site.get("/api/usage")
def show_usage() -> dict[str, Any]:
    own = {"shared_budget": ORGANISATION}
    return {
        "budget": app.shared_budget(ORGANISATION),
        "customers": app.usage(by=["tenant"], **own),
        "days": app.usage(by=["day", "label:model"], **own),
        "estimated": sum(each.cost_units for each in app.usage(by=[], estimated=True, **own)),
    }


site.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
