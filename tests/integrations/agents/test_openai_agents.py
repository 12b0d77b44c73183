"""An agent of the OpenAI Agents SDK. Each call of the sandbox replays it on a new worker."""

import asyncio
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import Mock

import agents
import openai
import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    LocalShellTool,
    OpenAIChatCompletionsModel,
    OpenAIConversationsSession,
    OpenAIProvider,
    OpenAIResponsesModel,
    OpenAIResponsesWSModel,
    RunConfig,
    Runner,
    SQLiteSession,
    ToolOutputText,
    function_tool,
    handoff,
    input_guardrail,
)
from agents.mcp import MCPServer
from mcp import types as mcp

import reins
from reins import OpenDecision, RunFailedError, usd
from reins.integrations.openai_agents import ReinsRunner
from support.provider import Reply

from .conftest import on_both_databases, using

agents.set_trace_processors([])  # The default one sends traces to OpenAI.
agents.set_tracing_disabled(True)


@pytest.fixture
def model(client):
    return OpenAIResponsesModel("gpt-4o-mini", client)


@pytest.fixture
def start(app):
    def start(agent, limit=1_000_000, stream=False, **options):
        runner = ReinsRunner(app, stream=stream)

        @app.workflow("support").max_cost_units(limit).as_code
        async def support(run, state):
            result = await runner.run(agent, "Help me.", **options)
            await run.sleep(1)
            run.set_state(by=result.last_agent.name, is_original=result.last_agent is agent)
            return {
                "answer": result.final_output,
                "used": result.context_wrapper.usage.input_tokens,
            }

        return support.dispatch()

    return start


def texts(app, run_id):
    return [chunk.value for chunk in app.stream(run_id) if chunk.kind == "data"]


@pytest.mark.parametrize("kind", [OpenAIResponsesModel, OpenAIChatCompletionsModel])
@pytest.mark.parametrize("stream", [False, True])
def test_each_request_and_tool_call_is_a_step_and_the_ledger_is_the_bill(
    app, sandbox, provider, client, start, steps, calls, caplog, kind, stream
):
    @function_tool
    def look_up(ctx: agents.RunContextWrapper, order: int) -> dict:
        calls.append((ctx.context, order, reins.current_context().step))
        return {"order": order}

    provider.answer = using([("look_up", {"order": 1}), ("look_up", {"order": 2})])
    agent = Agent("support", model=kind("gpt-4o-mini", client), tools=[look_up])
    result = sandbox.result(run_id := start(agent, stream=stream, context="shop"))

    used = sum(request.input_tokens for request in provider.requests)
    assert result == {"answer": "All is done.", "used": used, "by": "support", "is_original": True}
    tool = "support.tool.look_up"
    assert steps(run_id) == ["support.model", tool, tool, "support.model", "sleep"]
    assert sorted(calls) == [("shop", 1, tool), ("shop", 2, tool)]
    assert provider.requests[1].tool_results == ["{'order': 1}", "{'order': 2}"]
    assert app.workflow_status(run_id).budget["cost_units"] == provider.billed
    assert "".join(words := texts(app, run_id)) == "All is done."
    assert (len(words) > 1, caplog.messages) == (stream, [])


def test_a_cut_stream_is_asked_for_again_and_shown_once(app, sandbox, provider, model, start):
    provider.script = [Reply(text="This one is cut off half way through " * 3, fault="cut")]
    sandbox.result(run_id := start(Agent("support", model=model), stream=True))
    assert "".join(texts(app, run_id)) == Reply().text


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_person_decides_each_call_that_needs_approval(
    app, sandbox, provider, model, start, calls, is_nested
):
    @function_tool(needs_approval=True)
    def refund(amount: int) -> str:
        calls.append(amount)
        return "Refunded."

    agent = Agent("clerk", model=model, tools=[refund])
    provider.script = [Reply(tool_calls=[("refund", {"amount": 5}), ("refund", {"amount": 5000})])]
    if is_nested:
        agent = Agent("support", model=model, tools=[agent.as_tool("clerk", "Refunds.")])
        provider.script.insert(0, Reply(tool_calls=[("clerk", {"input": "Refund."})]))
    run_id = start(agent)
    sandbox.run_until_idle()

    small, large = app.workflow_status(run_id).decisions
    app.reject(run_id, {"reason": "That is too much."}, step=large.name)
    app.approve(run_id, step=small.name)
    sandbox.result(run_id)

    request = provider.requests[1 + is_nested]
    first, second = (each["call_id"] for each in request.messages if "arguments" in each)
    assert small == OpenDecision(f"clerk.tool.refund:{first}", {"amount": 5})
    assert large == OpenDecision(f"clerk.tool.refund:{second}", {"amount": 5000})
    assert sorted(request.tool_results) == ["Refunded.", "That is too much."]
    assert (calls, len(provider.requests)) == ([5], 4 if is_nested else 2)


@pytest.mark.parametrize("on_stream", [None, lambda event: None])
def test_handoffs_guardrails_and_agents_as_tools_are_durable_too(
    sandbox, provider, client, start, steps, on_stream
):
    @input_guardrail(run_in_parallel=False)
    async def check(ctx, agent, given):
        await Runner.run(Agent("guard"), given, run_config=config)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    config = RunConfig(model="gpt-4o-mini", model_provider=OpenAIProvider(openai_client=client))
    look = Agent("helper").as_tool("look", "Looks.", on_stream=on_stream)
    last = Agent("last", tools=[look])
    middle = Agent("middle", handoffs=[handoff(last)])
    middle.handoffs.append(first := Agent("first", handoffs=[middle], input_guardrails=[check]))
    moves = [("transfer_to_middle", {}), ("transfer_to_last", {}), ("look", {"input": "Look."})]
    provider.script = [Reply(), *(Reply(tool_calls=[move]) for move in moves)]

    assert sandbox.result(run_id := start(first, run_config=config))["by"] == "last"
    names = ["guard", "first", "middle", "last", "helper", "last"]
    assert steps(run_id) == [*(f"{name}.model" for name in names), "sleep"]
    assert [request.body["model"] for request in provider.requests] == ["gpt-4o-mini"] * 6
    assert provider.requests[-1].tool_results[-1] == Reply().text


@on_both_databases
def test_an_agent_inside_a_tool_repeats_no_request_after_a_budget_stopped_it(
    app, sandbox, provider, model, start
):
    @function_tool
    async def delegate() -> str:
        helper = Agent("helper", model=model)
        return " ".join([(await Runner.run(helper, topic)).final_output for topic in "ab"])

    provider.script = [Reply(tool_calls=[("delegate", {})]), Reply("A.", output_tokens=4000)]
    run_id = start(Agent("support", model=model, tools=[delegate]), limit=usd("0.003"))
    sandbox.run_until_idle()

    failure = app.workflow_status(run_id).failure
    assert (failure.kind, failure.step) == ("budget_exceeded", "support.tool.delegate")
    app.raise_budget(run_id, max_cost_units=usd(1))
    sandbox.result(run_id)
    assert len(provider.requests) == 4
    assert provider.requests[-1].tool_results == [f"A. {Reply().text}"]
    assert texts(app, run_id) == [Reply().text]


@dataclass
class Parcel:
    weight: int


@pytest.mark.parametrize(
    "output", [Parcel(3), (1, 2), {2: None}, [ToolOutputText(text="a")], KeyError("tea"), None]
)
def test_the_model_is_told_just_what_it_would_be_without_reins(
    sandbox, provider, model, start, calls, output
):
    @function_tool
    def fetch():
        calls.append(1)
        if isinstance(output, Exception):
            raise output
        return output

    agent, provider.answer = Agent("support", model=model, tools=[fetch]), using([("fetch", {})])
    sandbox.result(start(agent))
    plain = openai.AsyncOpenAI(base_url=provider.openai_url, api_key="none")
    asyncio.run(Runner.run(agent.clone(model=OpenAIResponsesModel("gpt-4o-mini", plain)), "Hi"))

    assert (
        provider.requests[1].messages[-1]["output"] == provider.requests[3].messages[-1]["output"]
    )
    assert calls == [1, 1]


def test_a_providers_error_keeps_its_class(app, sandbox, provider, model):
    runner, provider.script = ReinsRunner(app), [Reply(status=400)]

    @app.workflow("support").as_code
    async def support(run, state):
        try:
            await runner.run(Agent("support", model=model), "Hi")
        except openai.BadRequestError as error:
            return {"status": error.status_code}

    assert (sandbox.result(support.dispatch()), len(provider.requests)) == ({"status": 400}, 1)


def test_a_model_that_is_not_metered_is_warned_of_once(sandbox, provider, start, caplog):
    plain = openai.AsyncOpenAI(base_url=provider.openai_url, api_key="none")
    note = function_tool(lambda: 1, name_override="note")
    provider.answer = using([("note", {})])
    sandbox.result(start(Agent("support", model=OpenAIResponsesModel("any", plain), tools=[note])))

    (warning,) = caplog.messages
    assert "'any' of the agent 'support' is not metered" in warning


def test_a_websocket_that_would_go_round_a_metered_client_is_refused(
    sandbox, provider, client, start
):
    class Unplugged(OpenAIResponsesWSModel):
        _fetch_response = OpenAIResponsesModel._fetch_response

    with pytest.raises(RunFailedError, match="WebSocket"):
        sandbox.result(start(Agent("support", model=Unplugged("gpt-4o-mini", client))))
    assert provider.requests == []


@pytest.mark.parametrize("is_disabled", [False, True])
def test_steps_are_traced_as_their_agent_is(sandbox, provider, model, start, is_disabled):
    @function_tool
    async def delegate() -> str:
        return (await Runner.run(Agent("helper", model=model), "Hi")).final_output

    provider.script = [Reply(tool_calls=[("delegate", {})])]
    agent, processor = Agent("support", model=model, tools=[delegate]), Mock()
    agents.set_trace_processors([processor])
    agents.set_tracing_disabled(False)
    try:
        start(agent, run_config=RunConfig(tracing_disabled=is_disabled))
        sandbox.run_until_idle()
    finally:
        agents.set_tracing_disabled(True)
        agents.set_trace_processors([])

    kinds = [call.args[0].span_data.type for call in processor.on_span_end.call_args_list]
    seen = processor.on_trace_start.call_count, kinds.count("response")
    assert seen == ((0, 0) if is_disabled else (1, 3))


class Shop(MCPServer):
    name = "shop"
    connect = cleanup = list_prompts = get_prompt = None

    async def list_tools(self, run_context=None, agent=None):
        await asyncio.to_thread(lambda: None)
        return [mcp.Tool.model_validate({"name": "stock", "inputSchema": {"type": "object"}})]

    async def call_tool(self, tool_name, arguments, meta=None):
        text = reins.current_context().step
        return mcp.CallToolResult(content=[mcp.TextContent(type="text", text=text)])


def test_mcp_servers_and_sessions_are_called_in_steps(sandbox, provider, model, start):
    provider.answer, session = using([("stock", {})]), SQLiteSession("chat")
    sandbox.result(start(Agent("support", model=model, mcp_servers=[Shop()]), session=session))

    assert provider.requests[1].tool_results == ["support.tool.stock"]
    assert len(asyncio.run(session.get_items())) == 4
    session.close()


def test_a_session_that_asks_for_the_context_gets_it(sandbox, provider, model, start):
    class ByCustomer:
        session_id = "chat"

        async def get_items(self, limit=None, *, wrapper=None):
            return items[wrapper and wrapper.context]

        async def add_items(self, added, *, wrapper=None):
            items[wrapper and wrapper.context] += added

        pop_item = clear_session = get_items

    items = {"7": [{"role": "user", "content": "Earlier."}], None: []}
    sandbox.result(start(Agent("support", model=model), session=ByCustomer(), context="7"))

    assert provider.requests[0].messages[0]["content"] == "Earlier."
    assert (len(items["7"]), items[None]) == (3, [])


def test_a_conversation_at_openai_is_sent_no_ids_of_items(sandbox, client, model, start, calls):
    class Conversation(OpenAIConversationsSession):
        async def get_items(self, limit=None):
            return []

        async def add_items(self, items):
            calls.extend(item.get("id") for item in items)

    session = Conversation(conversation_id="conv_1", openai_client=client)
    sandbox.result(start(Agent("support", model=model), session=session))
    assert calls == [None, None]


def test_a_conversation_that_is_yet_to_be_made_is_refused(sandbox, client, model, start):
    session = OpenAIConversationsSession(openai_client=client)
    with pytest.raises(RunFailedError, match="conversation_id="):
        sandbox.result(start(Agent("support", model=model), session=session))


def test_a_tool_that_cannot_be_a_step_is_refused(sandbox, model, start):
    agent = Agent("support", model=model, tools=[LocalShellTool(lambda request: "")])
    with pytest.raises(RunFailedError, match="LocalShellTool of 'support' would run again"):
        sandbox.result(start(agent))


def test_a_tools_output_that_is_the_final_output_keeps_its_class(app, sandbox, provider, model):
    tool = function_tool(lambda: Parcel(3), name_override="weigh")
    options = {"tool_use_behavior": "stop_on_first_tool", "output_type": Parcel}
    agent, runner = Agent("scales", model=model, tools=[tool], **options), ReinsRunner(app)
    provider.answer = using([("weigh", {})])

    @app.workflow("weigh").as_code
    async def weigh(run, state):
        return {"weight": (await runner.run(agent, "How heavy?")).final_output.weight}

    assert sandbox.result(weigh.dispatch()) == {"weight": 3}


def test_a_tool_that_writes_to_the_context_is_warned_of(sandbox, provider, model, start, caplog):
    @function_tool
    def pick_seat(ctx: agents.RunContextWrapper) -> float:
        ctx.context.seat = "7A"
        return float("nan")

    provider.answer = using([("pick_seat", {})])
    agent = Agent("support", model=model, tools=[pick_seat])
    sandbox.result(start(agent, context=SimpleNamespace(seat=None)))
    (warning,) = caplog.messages
    assert warning.startswith("context.seat changed while 'support.tool.pick_seat' ran.")
    assert provider.requests[1].tool_results == ["nan"]
