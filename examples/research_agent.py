"""A pydantic-ai agent whose every model request is paid for from a budget, counted in tokens.

A planner splits a question, a person approves the plan, a sub-agent researches each part as a run
of its own, and a writer answers. The model "test" works offline. For a real one, install
pydantic-ai with that provider and give its name, in the form "provider:model".

reins worker examples.research_agent:app
reins workflow dispatch research_agent --state '{"model": "test", "question": "What is a hold?"}'
reins workflow approve ID
reins workflow status ID
"""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NoReturn

from pydantic import BaseModel, Field
from pydantic_ai import Agent, ModelMessage, ModelResponse, ModelSettings, RunContext
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from reins import END, Context, Hold, NonRetryableError, Reins

MAX_OUTPUT_TOKENS = 1_000
PROVIDER_OVERHEAD_TOKENS = 500
MAX_TASKS = 4
MANUAL = Path(__file__).parent.parent / "docs"

app = Reins()


class MeteredModel(WrapperModel):
    """Holds the most that a request could cost, and settles what the provider reports."""

    def __init__(self, name: str, ctx: Context) -> None:
        super().__init__(name)
        self.ctx = ctx

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async with self._hold(messages, model_request_parameters) as hold:
            settings = capped(model_settings)
            response = await super().request(messages, settings, model_request_parameters)
            settle(hold, response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with self._hold(messages, model_request_parameters) as hold:
            async with super().request_stream(
                messages, capped(model_settings), model_request_parameters, run_context
            ) as stream:
                yield stream
            settle(hold, stream.get())

    async def compact_messages(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NonRetryableError("Compaction takes no cap on its output, so it cannot be metered.")

    async def batch_create(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NonRetryableError("A batch outlives the step that sends it, so it cannot be metered.")

    def _hold(self, messages: list[ModelMessage], parameters: ModelRequestParameters) -> Hold:
        tools = [*parameters.function_tools, *parameters.output_tools]
        # A token of text is at least one byte. Images and files would need a bound of their own.
        prompt = len(ModelMessagesTypeAdapter.dump_json(messages)) + len(repr(tools).encode())
        return self.ctx.spend(prompt + PROVIDER_OVERHEAD_TOKENS + MAX_OUTPUT_TOKENS)


def capped(settings: ModelSettings | None) -> ModelSettings:
    return {**(settings or {}), "max_tokens": MAX_OUTPUT_TOKENS}


def settle(hold: Hold, response: ModelResponse) -> None:
    """With no figure, or only that of a stream which was cut short, the whole hold is charged."""
    if response.state == "complete" and response.usage.total_tokens:
        hold.settle(response.usage.total_tokens)


class Brief(BaseModel):
    model: str
    question: str


class Plan(BaseModel):
    tasks: list[str] = Field(min_length=2, max_length=MAX_TASKS)


def search_manual(phrase: str) -> list[str]:
    """Find lines of the Reins manual that contain a phrase."""
    pages = (page.read_text(encoding="utf-8") for page in sorted(MANUAL.rglob("*.md")))
    lines = (line for page in pages for line in page.splitlines())
    return [line[:200] for line in lines if phrase.lower() in line.lower()][:10]


planner = Agent(output_type=Plan, instructions="Split the question into tasks of research.")
researcher = Agent(tools=[search_manual], instructions="Do the task, and take short notes.")
writer = Agent(instructions="Answer the question from the notes alone.")


@app.step(timeout=120)
async def plan(state: Brief, ctx: Context) -> Plan:
    result = await planner.run(state.question, model=MeteredModel(state.model, ctx))
    return result.output


@app.step
def heed_decision(state: dict[str, Any]) -> dict[str, Any]:
    return {} if state["decision"]["outcome"] == "approved" else {"_next_step": END}


@app.step(timeout=300, concurrency_limit=8)
async def research(state: dict[str, Any], ctx: Context) -> dict[str, Any]:
    result = await researcher.run(state["agent_task"], model=MeteredModel(state["model"], ctx))
    return {"notes": result.output}


@app.step(timeout=120)
async def write(state: dict[str, Any], ctx: Context) -> dict[str, Any]:
    notes = [result["notes"] for result in state["agent_results"]]
    prompt = "\n\n".join([f"Question: {state['question']}", "Notes:", *notes])
    result = await writer.run(prompt, model=MeteredModel(state["model"], ctx))
    return {"answer": result.output}


sub_agent = app.workflow("sub_agent").max_cost_units(30_000).then(research)

research_agent = app.register(
    app.workflow("research_agent")
    .version("v1")
    .max_tree_cost_units(80_000)
    .max_tree_workflows(MAX_TASKS)
    .then(plan)
    .wait_for_decision()
    .then(heed_decision)
    .start_agents("tasks", sub_agent, inherit_state=True)
    .wait_for_agents(select=["notes"])
    .then(write)
)
