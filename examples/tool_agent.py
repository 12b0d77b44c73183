"""An agent that calls tools in a loop, written as code. Its budgets end the loop if it does not.

A stand-in answers offline. For a real model, set OPENAI_API_KEY, and set EXAMPLE_MODEL to its name.

reins worker examples.tool_agent:app
reins workflow dispatch tool_agent --state '{"question": "Refund orders 7 and 8"}'
reins workflow approve ID
"""

import asyncio
import os
import re
from datetime import timedelta
from typing import Any

import openai
from pydantic import BaseModel, ValidationError

from reins import (
    Context,
    NonRetryableError,
    Reins,
    SignalTimeoutError,
    StepFailedError,
    WorkflowRun,
    usd,
)
from reins.integrations.llm import MeteredClient, offline_model

Json = dict[str, Any]

ORDERS = {7: 30, 8: 250}
LARGEST_UNATTENDED_REFUND = 100
REAL_MODEL = os.environ.get("EXAMPLE_MODEL")

app = Reins()


class Request(BaseModel):
    question: str


class Refund(BaseModel):
    """Pay back an order in full."""

    order: int


def stand_in(request: Json) -> str | list[tuple[str, Json]]:
    question, *later = request["messages"]
    if results := [message["content"] for message in later if message["role"] == "tool"]:
        return " ".join(results)
    orders = re.findall(r"\d+", question["content"])
    return [("refund", {"order": int(order)}) for order in orders] or "Which order?"


client = openai.OpenAI(
    api_key=None if REAL_MODEL else "offline",
    http_client=MeteredClient(
        max_output_tokens=500, transport=None if REAL_MODEL else offline_model(stand_in)
    ),
)


@app.step
def think(messages: list[Any]) -> Json:
    completion = client.chat.completions.create(
        model=REAL_MODEL or "gpt-4o-mini",
        messages=messages,
        tools=[openai.pydantic_function_tool(Refund, name="refund")],
    )
    return completion.choices[0].message.model_dump(exclude_none=True)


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


async def use(run: WorkflowRun, tool: Json, reviewer: asyncio.Lock) -> str:
    """A failure is news for the model, and no reason to end the run."""
    if tool["name"] != "refund":
        return f"There is no tool {tool['name']}."
    try:
        return await refund(run, Refund.model_validate_json(tool["arguments"]).order, reviewer)
    except ValidationError:
        return "Give the number of one order."
    except StepFailedError as error:
        return error.failure.message


@app.workflow("tool_agent").version("v2").max_transitions(30).max_cost_units(usd("0.05")).as_code
async def tool_agent(run: WorkflowRun, state: Request) -> dict[str, Any]:
    messages, reviewer = [{"role": "user", "content": state.question}], asyncio.Lock()
    while calls := (said := await run.step(think, messages)).get("tool_calls"):
        results = await asyncio.gather(*(use(run, call["function"], reviewer) for call in calls))
        messages.append(said)
        for call, result in zip(calls, results, strict=True):
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return {"answer": said.get("content")}
