"""Agents of both libraries, with parallel tools and with agents inside those tools."""

import random
from collections import defaultdict

import pytest

from support import bills
from support.provider import Reply

SOURCE = """
import json, random, ssl, uuid

import agents, anthropic, httpx2, openai, pydantic_ai, reins
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from reins.integrations.llm import AsyncMeteredClient
from reins.integrations.openai_agents import ReinsRunner
from reins.integrations.pydantic_ai import ReinsDurability

agents.set_trace_processors([])
agents.set_tracing_disabled(True)


async def sign(request):
    ctx, body = reins.current_context(), json.loads(request.content)
    prompt = (body.get("messages") or body["input"])[0]["content"]
    path = prompt if isinstance(prompt, str) else prompt[0]["text"]
    request.headers.update(
        {{"x-run": ctx.run_id, "x-step": ctx.step, "x-worker": str(os.getpid()), "x-path": path}}
    )


metered = AsyncMeteredClient(
    verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    max_output_tokens=500,
    event_hooks={{"request": [sign]}},
)
given = dict(api_key="-", http_client=metered, max_retries=1, timeout=httpx2.Timeout(30, read=1))
gpt = openai.AsyncOpenAI(base_url={openai_url!r}, **given)
claude = anthropic.AsyncAnthropic(base_url={anthropic_url!r}, **given)
patient = dict(max_attempts=6, backoff=[0])


def dig(path: str) -> str:
    note(f"dug {{path}} {{(token := uuid.uuid4().hex)}}")
    return token


async def delegate(path: str) -> str:
    await ask(path)
    return "Done."


def of_pydantic_ai(model, stream):
    durable = ReinsDurability(app, stream=stream, model_options=patient, tool_options=patient)
    settings = {{"max_tokens": 500}}
    return pydantic_ai.Agent(
        model, name="a", tools=[dig, delegate], model_settings=settings, capabilities=[durable]
    ).run


def of_agents_sdk(kind, stream):
    tools = [*map(agents.function_tool, (dig, delegate))]
    agent = agents.Agent("b", model=kind("gpt-4o-mini", gpt), tools=tools)
    runner = ReinsRunner(app, stream=stream, model_options=patient)
    return lambda path: runner.run(agent, path)


models = [
    OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=gpt)),
    AnthropicModel("claude-haiku-4-5", provider=AnthropicProvider(anthropic_client=claude)),
]
kinds = [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel]
askers = [
    make(each, stream)
    for stream in (False, True)
    for pair in zip(models, kinds)
    for make, each in zip((of_pydantic_ai, of_agents_sdk), pair)
]


async def ask(path):
    seed, number = map(int, path.partition("/")[0].split("."))
    await (random.Random(path).choice(askers) if "/" in path else askers[(seed + number) % 8])(path)


async def work(run, state):
    await ask(state["item"])


agent = app.workflow("agent").max_cost_units({run_limit}).as_code(work)


def warm_up():
    gpt.chat, gpt.responses, claude.beta.messages
"""


def saying(request):
    """Each conversation has its own rounds of tool calls, whoever asks and however often."""
    path, done = request.headers["x-path"], len(request.tool_results)
    chance = random.Random(path)
    for turn in range(chance.randint(1, 2)):
        names = ["dig"] * chance.randint(1, 2) + ["delegate"] * (path.count("/") + turn < 1) * 2
        if (done := done - len(names)) < 0:
            calls = [(name, {"path": f"{path}/{turn}{n}"}) for n, name in enumerate(names)]
            return Reply(tool_calls=calls)
    return Reply()


def is_midway_inside_a_tool(request):
    return "/" in request.headers["x-path"] and bool(request.tool_results)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "seed"), [(("postgres", "sqlite")[n % 2], n) for n in bills.SEEDS], indirect=["url"]
)
def test_the_bill_is_within_every_limit_and_no_finished_call_is_made_again(url, tmp_path, seed):
    provider = bills.BadProvider(seed, saying, may_kill=is_midway_inside_a_tool)
    with bills.proven(provider, SOURCE, url, tmp_path) as deployment:
        dug = bills.noted(deployment, "dug")

    # What a model has been told is finished, so each request must repeat it and may add to it.
    told = defaultdict(list)
    for request in provider.requests:
        earlier, results = told[request.headers["x-path"]], request.tool_results
        assert results[: len(earlier)] == earlier
        earlier[:] = results
    last = {path: token for _, path, token in dug}
    used = {token for results in told.values() for token in results} & {each for *_, each in dug}
    assert used
    assert used <= set(last.values())
