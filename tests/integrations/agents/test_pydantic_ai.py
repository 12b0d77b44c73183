"""An agent of pydantic-ai, on the real SDK. Each call of the sandbox replays it on a new worker."""

import asyncio
import json
import secrets
import threading
from collections import OrderedDict
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field, RootModel
from pydantic_ai import (
    Agent,
    BinaryImage,
    FunctionToolset,
    ModelHTTPError,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturn,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, ModelFallback
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import AbstractToolset

import reins
from reins import ArgumentError, OpenDecision, RunFailedError, StepFailedError, usd
from reins.integrations.pydantic_ai import ReinsDurability
from reins.testing import Sandbox
from support.provider import Reply

from .conftest import on_both_databases, using


@pytest.fixture
def agent_of(app, client):
    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client))

    def agent_of(*tools, name="support", model=model, durability=None, capabilities=(), **options):
        capabilities = [*capabilities, ReinsDurability(app, **durability or {})]
        return Agent(model, name=name, tools=tools, capabilities=capabilities, **options)

    return agent_of


@pytest.fixture
def start(app):
    def start(agent, limit=1_000_000, **options):
        @app.workflow("support").max_cost_units(limit).as_code
        async def support(run, state):
            result = await agent.run("Help me.", **options)
            await run.sleep(1)
            return {"answer": result.output, "requests": result.usage.requests}

        return support.dispatch()

    return start


def texts(app, run_id):
    return [(chunk.step, chunk.value) for chunk in app.stream(run_id) if chunk.kind == "data"]


@on_both_databases
def test_each_request_and_tool_call_is_a_step_and_the_ledger_is_the_bill(
    app, sandbox, provider, agent_of, start, steps, calls, caplog
):
    both = threading.Barrier(2, timeout=30)

    def look_up(ctx: RunContext[str], order: int) -> dict:
        both.wait()
        calls.append((ctx.deps, order, reins.current_context().step))
        return {"order": order}

    provider.answer = using([("look_up", {"order": 1}), ("look_up", {"order": 2})])
    agent = agent_of(look_up, instructions=lambda: "A plain function would get a thread.")
    run_id = start(agent, deps="shop")

    assert sandbox.result(run_id) == {"answer": "All is done.", "requests": 2}
    tool = "support.tool.look_up"
    assert steps(run_id) == ["support.model", tool, tool, "support.model", "sleep"]
    assert sorted(calls) == [("shop", 1, tool), ("shop", 2, tool)]
    assert provider.requests[1].tool_results == ['{"order":1}', '{"order":2}']
    assert [charge.cost_units for charge in app.charges(run_id=run_id)] == [
        request.cost for request in provider.requests
    ]
    assert texts(app, run_id) == [("support.model", "All is done.")]
    assert caplog.messages == []


@pytest.mark.parametrize("way", ["option", "run_stream", "own handler"])
def test_streamed_text_reaches_the_runs_stream_once_though_the_stream_is_cut(
    app, sandbox, provider, agent_of, way, calls
):
    async def own_handler(ctx, events):
        calls.append(await anext(aiter(events)))

    options = {"option": {"stream": True}, "own handler": {"event_stream_handler": own_handler}}
    agent = agent_of(durability=options.get(way))
    provider.script = [Reply(text="This one is cut off half way through", fault="cut")]

    @app.workflow("chat").as_code
    async def chat(run, state):
        if way != "run_stream":
            return {"answer": (await agent.run("Hi")).output}
        async with agent.run_stream("Hi") as result:
            return {"answer": await result.get_output()}

    answer = sandbox.result(run_id := chat.dispatch())["answer"]
    words = [text for _, text in texts(app, run_id)]
    assert len(words) > 1
    assert "".join(words) == answer == Reply().text
    assert len(calls) == (2 if way == "own handler" else 0)


@on_both_databases
def test_a_person_decides_each_call_that_needs_approval(
    app, sandbox, provider, agent_of, start, calls
):
    def refund(amount: int) -> str:
        calls.append(amount)
        return "Refunded."

    provider.answer = using([("refund", {"amount": 5}), ("refund", {"amount": 5000})])
    run_id = start(agent_of(Tool(refund, requires_approval=True)))
    sandbox.run_until_idle()

    small, large = app.workflow_status(run_id).decisions
    app.reject(run_id, "That is too much.", step=large.name)
    sandbox.run_until_idle()
    assert calls == []
    app.approve(run_id, step=small.name)
    sandbox.result(run_id)

    first, second = provider.requests[1].messages[1]["tool_calls"]
    assert small == OpenDecision(f"support.tool.refund:{first['id']}", {"amount": 5})
    assert large == OpenDecision(f"support.tool.refund:{second['id']}", {"amount": 5000})
    assert sorted(provider.requests[1].tool_results) == ["Refunded.", "That is too much."]
    assert calls == [5]


def test_a_call_with_a_very_long_id_can_be_approved(app, sandbox, agent_of, start):
    def respond(messages, info):
        call = ToolCallPart("leave", {}, tool_call_id="signature\0" * 200)
        return ModelResponse([call if len(messages) == 1 else TextPart("Left.")])

    leave = Tool(lambda: "Gone.", name="leave", requires_approval=True)
    run_id = start(agent_of(leave, model=FunctionModel(respond)))
    sandbox.run_until_idle()
    app.approve(run_id, step=app.workflow_status(run_id).decisions[0].name)

    assert sandbox.result(run_id)["answer"] == "Left."


def test_an_agents_own_wait_for_an_answer_is_a_signal(
    app, sandbox, provider, agent_of, start, calls
):
    provider.answer = using([("leave", {})])
    ask = HandleDeferredToolCalls(lambda ctx, requests, token: calls.append((requests, token)))
    leave = Tool(lambda: "Gone.", name="leave", requires_approval=True)
    run_id = start(agent_of(leave, capabilities=[ask]))
    sandbox.run_until_idle()

    ((requests, token),) = calls
    app.signal(*token.split(":"), {"approvals": {requests.approvals[0].tool_call_id: True}})
    sandbox.result(run_id)
    assert (provider.requests[1].tool_results, len(calls)) == (["Gone."], 1)


@on_both_databases
def test_a_budget_stops_the_agent_before_a_request_and_it_goes_on_from_there(
    app, sandbox, provider, agent_of, start, calls
):
    provider.script = [Reply(tool_calls=[("note", {})], output_tokens=4000)]
    run_id = start(agent_of(Tool(lambda: calls.append(1), name="note")), limit=usd("0.003"))
    sandbox.run_until_idle()

    failure = app.workflow_status(run_id).failure
    assert (failure.kind, failure.step) == ("budget_exceeded", "support.model")
    assert len(provider.requests) == 1
    app.raise_budget(run_id, max_cost_units=usd(1))
    assert sandbox.result(run_id)["requests"] == len(provider.requests) == 2
    assert calls == [1]


def test_a_request_that_cannot_be_metered_fails_at_once(app, sandbox, client, agent_of, start):
    unknown = OpenAIChatModel("no-such-model", provider=OpenAIProvider(openai_client=client))
    with pytest.raises(RunFailedError, match="no-such-model"):
        sandbox.result(run_id := start(agent_of(model=unknown)))
    assert [event.type for event in app.history(run_id)].count("AttemptFailed") <= 1


def test_a_model_that_is_not_metered_is_warned_of_once(sandbox, agent_of, start, caplog):
    def respond(messages, info):
        return ModelResponse([ToolCallPart("note") if len(messages) < 5 else TextPart("Done.")])

    sandbox.result(start(agent_of(Tool(lambda: 1, name="note"), model=FunctionModel(respond))))
    (warning,) = caplog.messages
    assert "'support' is not metered" in warning


def test_a_metered_model_that_asks_for_a_websocket_stays_on_http(
    app, client, agent_of, start, calls, caplog
):
    class Unplugged(OpenAIResponsesModel):
        async def _reserve_websocket_lane(self, *args):
            calls.append(reins.current_context().step)

    settings, metered = {"openai_transport": "websocket"}, OpenAIProvider(openai_client=client)
    model = Unplugged("gpt-4o-mini", provider=metered, settings=settings)

    @asynccontextmanager
    async def keep_open():
        async with model:
            yield

    with Sandbox(app, lifespan=keep_open) as sandbox:
        sandbox.result(run_id := start(agent_of(model=model)))
        charges = [*app.charges(run_id=run_id)]

    assert (calls, len(charges), caplog.messages) == ([], 1, [])


@pytest.mark.parametrize(("status", "requests"), [(400, 1), (503, 3)])
def test_a_providers_error_keeps_its_class_and_the_run_can_be_retried(
    app, sandbox, provider, agent_of, calls, status, requests
):
    agent, provider.script = agent_of(), [Reply(status=status)] * requests

    @app.workflow("support").as_code
    async def support(run, state):
        try:
            return {"answer": (await agent.run("Hi")).output}
        except ModelHTTPError as error:
            calls.append((error.status_code, error.model_name))
            raise

    with pytest.raises(RunFailedError) as raised:
        sandbox.result(run_id := support.dispatch())
    assert (raised.value.failure.step, calls) == ("support.model", [(status, "gpt-4o-mini")])
    assert len(provider.requests) == requests
    app.retry(run_id)
    assert sandbox.result(run_id) == {"answer": Reply().text}


@pytest.mark.parametrize("way", ["fallback", "given to the run"])
def test_another_model_can_answer(sandbox, provider, agent_of, start, way):
    other, provider.script = TestModel(custom_output_text="It is I."), [Reply(status=404)]
    if way == "fallback":
        run_id = start(agent_of(capabilities=[ModelFallback(other)]))
    else:
        run_id = start(agent_of(model=None), model=other)
    assert sandbox.result(run_id)["answer"] == "It is I."


class OutOfStockError(LookupError):
    def __init__(self, item, *, shelf):
        super().__init__(f"No {item}.")
        self.item, self.shelf, self.manual = item, shelf, "x" * 10_000


@pytest.mark.parametrize(
    ("error", "seen"),
    [
        (OutOfStockError("tea", shelf=object()), {"item": "tea", "shelf": None, "manual": None}),
        (reins.NonRetryableError("No."), {}),
        (ExceptionGroup("several", [KeyError("a")]), None),
    ],
)
def test_a_tools_error_keeps_its_class_and_plain_attributes(
    app, sandbox, provider, agent_of, calls, error, seen
):
    async def order():
        raise error

    agent = agent_of(Tool(order, metadata={"reins": {"max_attempts": 1}}))
    provider.answer = using([("order", {})])

    @app.workflow("shop").as_code
    async def shop(run, state):
        try:
            await agent.run("Hi")
        except StepFailedError as failed:
            calls.append(failed)

    sandbox.result(shop.dispatch())
    (failed,) = calls
    assert isinstance(failed, type(error)) == (seen is not None)
    assert {name: getattr(failed, name) for name in seen or ()} == (seen or {})
    assert str(error) in str(failed)


def test_a_tool_can_ask_the_model_to_try_again_and_the_output_is_typed(
    app, sandbox, provider, agent_of, calls
):
    class Verdict(BaseModel):
        score: int

    def look_up():
        raise ModelRetry("Ask in another way.")

    provider.answer = using([("look_up", {})], [("final_result", {"score": 7})])
    agent = agent_of(look_up, output_type=Verdict)

    @app.workflow("judge").as_code
    async def judge(run, state):
        return {"score": (await agent.run("Hi")).output.score}

    assert sandbox.result(judge.dispatch()) == {"score": 7}
    assert "Ask in another way." in provider.requests[1].tool_results[0]


@on_both_databases
def test_an_agent_inside_a_tool_repeats_no_call_when_the_tool_is_tried_again(
    app, sandbox, provider, agent_of, start, calls
):
    helper = agent_of(Tool(lambda: calls.append("dig"), name="dig"), name="helper")

    async def delegate(ctx: RunContext):
        found = await asyncio.gather(*(helper.run(topic, usage=ctx.usage) for topic in "ab"))
        if reins.current_context().attempt == 1:
            raise ConnectionError
        return [each.output for each in found]

    def answer(request):
        topic = request.messages[0]["content"]
        return using([("dig" if topic in "ab" else "delegate", {})], text=f"On {topic}")(request)

    provider.answer = answer
    run_id = start(agent_of(delegate))

    assert sandbox.result(run_id)["requests"] == len(provider.requests) == 6
    assert provider.requests[-1].tool_results == ['["On a","On b"]']
    assert calls == ["dig", "dig"]
    assert app.workflow_status(run_id).budget["cost_units"] == provider.billed
    assert texts(app, run_id) == [("support.model", "On Help me.")]


def test_an_agent_behind_a_tool_that_is_no_step_has_steps_of_its_own(
    sandbox, provider, agent_of, start, steps
):
    helper = agent_of(name="helper")

    async def delegate():
        return (await helper.run("Look.")).output

    provider.script = [Reply(tool_calls=[("delegate", {})])]
    sandbox.result(run_id := start(agent_of(Tool(delegate, durable=False))))
    assert steps(run_id) == ["support.model", "helper.model", "support.model", "sleep"]


@dataclass
class OwnToolset(AbstractToolset):
    inner: FunctionToolset
    id = None

    async def get_tools(self, ctx):
        await asyncio.to_thread(lambda: None)
        return await self.inner.get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        return await self.inner.call_tool(name, tool_args, ctx, tool)


@pytest.mark.parametrize(
    "kind", [FunctionToolset, lambda tools: OwnToolset(FunctionToolset(tools))]
)
def test_any_toolset_can_be_given_to_a_run(sandbox, provider, agent_of, start, calls, kind):
    def note():
        calls.append(reins.current_context().step)

    provider.answer = using([("note", {})])
    sandbox.result(start(agent_of(), toolsets=[kind([note])]))
    assert calls == ["support.tool.note"]


def test_an_override_around_the_sandbox_keeps_the_real_model_from_being_called(
    sandbox, provider, agent_of, start
):
    agent = agent_of()
    with agent.override(model=TestModel(call_tools=[], custom_output_text="Stood in.")):
        assert sandbox.result(start(agent))["answer"] == "Stood in."
    assert provider.requests == []


def test_cancelling_the_run_ends_the_agent(app, sandbox, provider, agent_of, start):
    provider.answer = using([("leave", {})])
    run_id = start(agent_of(Tool(lambda: 1, name="leave", requires_approval=True)))
    sandbox.run_until_idle()
    app.cancel(run_id)
    sandbox.run_until_idle()
    assert app.workflow_status(run_id).status == "cancelled"


def test_outside_a_workflow_the_agent_is_as_it_was(offline, caplog):
    model = FunctionModel(lambda messages, info: ModelResponse([TextPart("Hi.")]))
    agent = Agent(model, name="plain", capabilities=[ReinsDurability(offline, stream=True)])
    assert (asyncio.run(agent.run("Hi")).output, caplog.messages) == ("Hi.", [])


@pytest.mark.parametrize("options", [{"model_options": {"retries": 3}}, {"tool_options": 3}])
def test_unknown_options_are_refused(offline, options):
    with pytest.raises(ArgumentError, match="max_attempts"):
        ReinsDurability(offline, **options)


def test_what_is_stored_grows_with_the_conversation_and_not_with_its_square(app, sandbox, agent_of):
    def respond(messages, info):
        is_over = len(messages) > 2 * int(messages[0].parts[0].content)
        return ModelResponse([TextPart("Done.") if is_over else ToolCallPart("read")])

    async def read():
        return secrets.token_hex(500)

    agent = agent_of(read, model=FunctionModel(respond))

    @app.workflow("reader").as_code
    async def reader(run, state):
        await agent.run(state["turns"])

    few, many = (reader.dispatch({"turns": turns}) for turns in ("2", "20"))
    sandbox.result(many)
    few_bytes, many_bytes = (len(json.dumps(app.export(run_id))) for run_id in (few, many))
    assert 5 * few_bytes < many_bytes < 10 * few_bytes


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_with_half_a_character_is_paid_for_once(
    app, sandbox, provider, agent_of, start, stream
):
    provider.script = [Reply(text="Caf\xe9 \ud83d \U0001f600")]
    run_id = start(agent_of(durability={"stream": stream}))

    assert sandbox.result(run_id)["answer"] == "Caf\xe9 \ufffd \U0001f600"
    assert "".join(text for _, text in texts(app, run_id)) == "Caf\xe9 \ufffd \U0001f600"
    assert len(provider.requests) == 1


def test_the_model_reads_a_tools_result_as_it_would_outside_a_workflow(sandbox, agent_of, start):
    class Order(BaseModel):
        unit_price: float = Field(alias="unitPrice")

    @dataclass
    class Parcel:
        order: Order
        label: bytes

    nan = float("nan")
    results = [nan, -float("inf"), [nan], ToolReturn(nan), None, b"\xff\xfe", {"a": [b"ab"]}]
    results += [Order(unitPrice=nan), [Parcel(Order(unitPrice=1), b"ab")]]
    results += [(1, "a"), ["a", (1,)], (), {b"ab"}, ToolReturn((1, 2)), RootModel[list]([1, 2])]
    results += [("a", BinaryImage(b"ab", media_type="image/png")), OrderedDict(b=b"ab", a=1)]

    def give(at: int):
        return results[at]

    def model(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("give", {"at": at}) for at in range(len(results))])
        read = [(p.model_response_str(), p.content_items(mode="str")) for p in messages[-1].parts]
        return ModelResponse([TextPart(str(read))])

    agent = agent_of(give, model=FunctionModel(model))
    assert sandbox.result(start(agent))["answer"] == asyncio.run(agent.run("Help me.")).output


def test_a_tool_that_writes_to_deps_is_warned_of_once(sandbox, provider, agent_of, start, caplog):
    @dataclass
    class Deps:
        lock: threading.Event
        cart: dict

    def only_use(ctx: RunContext[Deps]) -> None:
        ctx.deps.lock.set()

    def add_to_cart(ctx: RunContext[Deps]) -> None:
        ctx.deps.cart["items"].append("tea")

    provider.answer = using([("only_use", {})], [("add_to_cart", {})], [("add_to_cart", {})])
    deps = Deps(threading.Event(), {"items": []})
    sandbox.result(start(agent_of(only_use, add_to_cart), deps=deps))
    (warning,) = caplog.messages
    assert warning.startswith("deps.cart.items changed while 'support.tool.add_to_cart' ran.")
