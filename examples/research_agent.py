"""A pydantic-ai agent with sub-agents, whose model requests share one limit in dollars.

A planner splits a question, a person approves the plan, a sub-agent researches each part as a run
of its own, and a writer answers. A stand-in answers offline. For a real model, set OPENAI_API_KEY,
and set EXAMPLE_MODEL to its name.

reins worker examples.research_agent:app
reins workflow dispatch research_agent --state '{"question": "What is a hold?"}'
reins workflow approve ID
reins workflow status ID
"""

import os
from pathlib import Path
from typing import Any

from openai import AsyncOpenAI
from pydantic import BaseModel, Field
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from reins import END, Reins, usd
from reins.integrations.llm import AsyncMeteredClient, offline_model

MAX_TASKS = 4
MANUAL = Path(__file__).parent.parent / "docs"
REAL_MODEL = os.environ.get("EXAMPLE_MODEL")

app = Reins()


def stand_in(request: dict[str, Any]) -> str | list[tuple[str, Any]]:
    tools = [tool["function"]["name"] for tool in request.get("tools", [])]
    last = request["messages"][-1]
    if "final_result" in tools:
        return [("final_result", {"tasks": ["A hold is", "settle"]})]
    if "search_manual" in tools and last["role"] == "user":
        return [("search_manual", {"phrase": last["content"]})]
    return str(last["content"][:400])


client = AsyncOpenAI(
    api_key=None if REAL_MODEL else "offline",
    http_client=AsyncMeteredClient(
        max_output_tokens=1_000, transport=None if REAL_MODEL else offline_model(stand_in)
    ),
)
model = OpenAIChatModel(REAL_MODEL or "gpt-4o-mini", provider=OpenAIProvider(openai_client=client))


class Brief(BaseModel):
    question: str


class Plan(BaseModel):
    tasks: list[str] = Field(min_length=2, max_length=MAX_TASKS)


def search_manual(phrase: str) -> list[str]:
    """Find lines of the Reins manual that contain a phrase."""
    pages = (page.read_text(encoding="utf-8") for page in sorted(MANUAL.rglob("*.md")))
    lines = (line for page in pages for line in page.splitlines())
    return [line[:200] for line in lines if phrase.lower() in line.lower()][:10]


planner = Agent(model, output_type=Plan, instructions="Split the question into tasks of research.")
researcher = Agent(model, tools=[search_manual], instructions="Do the task, and take short notes.")
writer = Agent(model, instructions="Answer the question from the notes alone.")


@app.step(timeout=120)
async def plan(state: Brief) -> Plan:
    result = await planner.run(state.question)
    return result.output


@app.step
def heed_decision(state: dict[str, Any]) -> dict[str, Any]:
    return {} if state["decision"]["outcome"] == "approved" else {"_next_step": END}


@app.step(timeout=300, concurrency_limit=8)
async def research(state: dict[str, Any]) -> dict[str, Any]:
    result = await researcher.run(state["agent_task"])
    return {"notes": result.output}


@app.step(timeout=120)
async def write(state: dict[str, Any]) -> dict[str, Any]:
    notes = [result["notes"] for result in state["agent_results"]]
    prompt = "\n\n".join([f"Question: {state['question']}", "Notes:", *notes])
    result = await writer.run(prompt)
    return {"answer": result.output}


sub_agent = app.workflow("sub_agent").max_cost_units(usd("0.05")).then(research)

research_agent = app.register(
    app.workflow("research_agent")
    .version("v2")
    .max_tree_cost_units(usd("0.15"))
    .max_tree_workflows(MAX_TASKS)
    .then(plan)
    .wait_for_decision()
    .then(heed_decision)
    .start_agents("tasks", sub_agent, inherit_state=True)
    .wait_for_agents(select=["notes"])
    .then(write)
)
