"""The agent, its limits, and the workflow that holds one conversation."""

import logging
import os
from typing import Any

from pydantic_ai import Agent, ModelMessagesTypeAdapter, ModelResponse, ModelRetry
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class

from reins import Reins, WorkflowRun, usd
from reins.integrations.llm import AsyncMeteredClient
from reins.integrations.pydantic_ai import ReinsDurability

from . import stand_in

ORDERS = {
    1041: {"item": "desk lamp", "dollars": 39, "status": "with you since Monday"},
    1042: {"item": "bookshelf", "dollars": 120, "status": "on its way, and due on Friday"},
}
APOLOGY = "Sorry, something went wrong on our side. Please ask again."
TURNS_PER_REPLAY = 20

app = Reins()


def set_limits() -> None:
    """This is safe at every start: it keeps what was spent, and what was topped up."""
    app.set_cost_unit("usd")
    app.set_budget_template("chat:*", usd("0.05"))
    app.set_budget_template("user:*", usd("0.10"), per="day")
    app.set_budget_template("org:*", usd(5), per="month")


def chosen_model() -> Model:
    if not (name := os.environ.get("SUPPORT_CHAT_MODEL")):
        return stand_in.model()
    client = AsyncMeteredClient()
    return infer_model(name, lambda provider: infer_provider_class(provider)(http_client=client))


agent = Agent(
    chosen_model(),
    name="support",
    instructions="You are a furniture shop's support desk. Look orders up, and answer briefly.",
    model_settings={"max_tokens": 400},  # The lower this is, the less each call has to reserve.
    capabilities=[ReinsDurability(app, stream=True)],
)


@agent.tool_plain
def find_order(number: int) -> dict[str, Any]:
    """What was ordered, its price, and where it is."""
    if number not in ORDERS:
        raise ModelRetry(f"There is no order {number}.")
    return {"number": number, **ORDERS[number]}


@agent.tool_plain(requires_approval=True)
def refund(number: int) -> str:
    """Pay a whole order back. A member of staff has to agree."""
    # Call your payment provider here. With the order's number as its key, it pays only once.
    return f"${find_order(number)['dollars']} is on its way back for order {number}."


@app.workflow("support_chat").as_code
async def conversation(run: WorkflowRun, state: dict[str, Any]) -> None:
    turns = state.get("turns", [])
    history = ModelMessagesTypeAdapter.validate_python(state.get("history", []))
    for _ in range(TURNS_PER_REPLAY):
        message = await run.receive("say", model=str)
        turn = {"receipt": message.receipt_id, "question": message.payload, "answer": None}
        run.set_state(turns=[*turns, turn])  # A page that is reloaded finds the open turn here.
        try:
            result = await agent.run(message.payload, message_history=history)
        except Exception:  # A budget's stop is no Exception, so a top-up goes on from right here.
            logging.getLogger(__name__).exception("The agent could not answer.")
            turn["answer"] = APOLOGY
        else:
            history = result.all_messages()
            said = [each.text for each in result.new_messages() if isinstance(each, ModelResponse)]
            turn["answer"] = "\n\n".join(filter(None, said))
        turns.append(turn)
        run.set_state(turns=turns)
        message.reply(turn["answer"])
    stored = ModelMessagesTypeAdapter.dump_python(history, mode="json")
    await run.start_over({"turns": turns, "history": stored})
