"""Hand-written agents, with sub-agents and parallel calls, through every SDK and format."""

import pytest

from support import bills

SOURCE = """
import asyncio, random, sys, uuid
from contextlib import suppress
from types import SimpleNamespace

sys.path.insert(0, {tests!r})
import httpx2
from integrations.llm.sdks import WAYS
from reins import CallRefusedError, StepFailedError

provider = SimpleNamespace(openai_url={openai_url!r}, anthropic_url={anthropic_url!r})
options = dict(max_retries=1, timeout=httpx2.Timeout(30, read=1), max_output_tokens=500)
sdks = {{way: way.sdk(provider, **options) for way in WAYS}}
step = app.step(max_attempts=6, backoff=[0])


def begin(ctx):
    note(f"began {{ctx.run_id}}/{{ctx.step}} {{(token := uuid.uuid4().hex)}}")
    return token, {{"x-run": ctx.run_id, "x-step": ctx.step, "x-worker": str(os.getpid())}}


@step
def ask(number, path, ctx):
    (token, headers), way = begin(ctx), WAYS[number]
    way.handler(sdks[way], extra_headers=headers | {{"x-path": path}})()
    return token


@step
async def ask_twice_at_once(number, path, ctx):
    (token, headers), way = begin(ctx), WAYS[number]
    asking = way.handler(sdks[way], extra_headers=headers | {{"x-path": path}})
    async with asyncio.TaskGroup() as group:
        group.create_task(asking())
        group.create_task(asking())
    return token


@step
async def witness(name, token, ctx):
    '''A workflow's function may see a result before it is committed, but no handler can.'''
    note(f"completed {{ctx.run_id}}/{{name}} {{token}}")


async def call(run, name, path, chance):
    number = chance.randrange(len(WAYS))
    handler = ask_twice_at_once if WAYS[number].is_async else ask
    options = run.options(name=name, cost_units=0)
    try:
        token = await options.step(handler, number, f"{{path}}/{{name}}")
    except StepFailedError:
        return
    await run.options(cost_units=0).step(witness, name, token)


async def work(run, state):
    path = state["item"]
    chance = random.Random(path)
    for turn in range(chance.randint(1, 2)):
        await call(run, f"model_{{turn}}", path, chance)
        names = [f"tool_{{turn}}_{{n}}" for n in range(chance.randint(1, 3))]
        tools = [call(run, name, path, chance) for name in names]
        if turn == 0 and "/" not in path:
            tools.append(delegate(run, [f"{{path}}/{{n}}" for n in range(chance.randint(1, 2))]))
        await asyncio.gather(*tools)


async def delegate(run, paths):
    with suppress(StepFailedError):
        await run.wait_for_workflows(await run.start_workflows(paths, sub_agent))


sub_agent = app.workflow("sub_agent").max_cost_units({run_limit}).as_code(work)
agent = app.workflow("agent").max_cost_units({run_limit}).max_tree_cost_units({tree_limit})
agent = agent.as_code(work)


def warm_up():
    for way, sdk in sdks.items():
        with suppress(CallRefusedError):
            asyncio.run(way.create(sdk)) if way.is_async else way.create(sdk)
"""


@pytest.mark.slow
@pytest.mark.parametrize("seed", bills.SEEDS)
def test_the_bill_is_within_every_limit_and_the_ledger_agrees_with_it(url, tmp_path, seed):
    with bills.proven(bills.BadProvider(seed), SOURCE, url, tmp_path) as deployment:
        check_nothing_is_repeated(deployment)


def check_nothing_is_repeated(deployment):
    latest, completed = {}, set()
    for kind, step, token in bills.noted(deployment, "began", "completed"):
        if kind == "began":
            assert step not in completed
            latest[step] = token
        else:
            assert token == latest[step]
            completed.add(step)

    assert completed
