"""An agent that calls tools in a loop, written as code. Its budgets end the loop if it does not.

reins worker examples.tool_agent:app
reins workflow dispatch tool_agent --state '{"question": "Refund orders 7 and 8"}'
reins workflow approve ID
"""

import asyncio
import re
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from reins import (
    Context,
    NonRetryableError,
    Reins,
    SignalTimeoutError,
    StepFailedError,
    WorkflowRun,
)

MAX_TOKENS = 500
ORDERS = {7: 30, 8: 250}
LARGEST_UNATTENDED_REFUND = 100

app = Reins()


class Request(BaseModel):
    question: str


class ToolCall(BaseModel):
    tool: str
    order: int


class Turn(BaseModel):
    """What the model says: the tools that it wants called or, if none, its answer."""

    calls: list[ToolCall] = []
    answer: str = ""


def scripted_model(messages: list[str]) -> tuple[Turn, int]:
    """A turn and the tokens that it took. Put your provider's client in its place."""
    question, *results = messages
    tokens = sum(len(message.split()) for message in messages)
    if results:
        return Turn(answer=" ".join(results)), tokens
    orders = map(int, re.findall(r"\d+", question))
    return Turn(calls=[ToolCall(tool="refund", order=order) for order in orders]), tokens


@app.step
def think(messages: list[str], ctx: Context) -> Turn:
    with ctx.spend(up_to=MAX_TOKENS) as hold:
        turn, tokens = scripted_model(messages)
        hold.settle(tokens)
    return turn


@app.step
async def look_up(order: int) -> int:
    if order not in ORDERS:
        raise NonRetryableError(f"There is no order {order}.")
    return ORDERS[order]


@app.step
async def pay_back(order: int, amount: int, ctx: Context) -> str:
    """A real one gives `ctx.key` to the payment service, so that a second attempt pays nothing."""
    return f"Refunded ${amount} on order {order}."


async def refund(run: WorkflowRun, order: int, reviewer: asyncio.Lock) -> str:
    amount = await run.step(look_up, order)
    if amount > LARGEST_UNATTENDED_REFUND:
        async with reviewer:  # One question at a time, so that an approval is for what is shown.
            run.set_state(to_review={"order": order, "amount": amount})
            try:
                decision = await run.wait_for_decision(timeout=timedelta(days=3))
            except SignalTimeoutError:
                return f"Nobody reviewed order {order}."
            finally:
                run.set_state(to_review=None)
        if decision["outcome"] != "approved":
            return f"The refund of order {order} was declined."
    return await run.step(pay_back, order, amount)


TOOLS = {"refund": refund}


async def use(run: WorkflowRun, call: ToolCall, reviewer: asyncio.Lock) -> str:
    """A failure is news for the model, and no reason to end the run."""
    if call.tool not in TOOLS:
        return f"There is no tool {call.tool}."
    try:
        return await TOOLS[call.tool](run, call.order, reviewer)
    except StepFailedError as error:
        return error.failure.message


@app.workflow("tool_agent").version("v1").max_transitions(30).max_cost_units(5_000).as_code
async def tool_agent(run: WorkflowRun, state: Request) -> dict[str, Any]:
    messages, reviewer = [state.question], asyncio.Lock()
    while (turn := await run.step(think, messages)).calls:
        messages += await asyncio.gather(*(use(run, call, reviewer) for call in turn.calls))
    return {"answer": turn.answer}
