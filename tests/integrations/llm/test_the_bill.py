"""Agents with sub-agents and parallel tools, on workers that are killed, against a bad provider.

A seed fixes what the provider does with each request, but not the timing of the processes.
"""

import os
import random
import signal
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from itertools import zip_longest
from pathlib import Path

import pytest

from support.processes import Deployment
from support.provider import Provider, Reply
from support.waiting import eventually

SEEDS = range(int(os.environ.get("REINS_TEST_BILL_SEEDS", "1")))
RUN_LIMIT, TREE_LIMIT = 12_000, 20_000
SHARED_LIMITS = {"org": 60_000, "user:0": 6_000, "user:1": 25_000, "user:2": 50_000}
AGENTS, KILLS = 6, 2

SOURCE = """
import asyncio, gc, random, sys, uuid
from contextlib import suppress
from types import SimpleNamespace

sys.path.insert(0, {tests!r})
import httpx2
from integrations.llm.sdks import WAYS
from reins import CallRefusedError, StepFailedError, Worker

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


def keep_workers(count):
    '''They are forks, since importing the SDKs takes longer than all the rest.'''
    for way, sdk in sdks.items():
        with suppress(CallRefusedError):
            asyncio.run(way.create(sdk)) if way.is_async else way.create(sdk)
    gc.freeze()
    while not (folder / "end.open").exists():
        if count:
            count -= 1
        else:
            note(f"gone {{os.wait()[0]}} -")
        if not (folder / "end.open").exists():
            if not (pid := os.fork()):
                Worker(app, lease_seconds=1).run()
                os._exit(0)
            note(f"forked {{pid}} -")
"""


class BadProvider(Provider):
    def __init__(self, seed):
        super().__init__(self.decide)
        self.seed, self.asked, self.killed = seed, Counter(), set()

    def decide(self, request):
        """It often bills all that a request allows: a token a byte, at the cache's dear rate."""
        path, worker = request.headers["x-path"], int(request.headers["x-worker"])
        self.asked[path] += 1
        chance = random.Random(f"{self.seed}:{path}:{self.asked[path]}")
        if len(self.killed) < min(request.number // 8, KILLS) and worker not in self.killed:
            self.killed.add(worker)
            os.kill(worker, signal.SIGKILL)
        tokens = chance.choice([request.size, chance.randint(1, request.size)])
        cache = chance.choice(["cache_read_tokens", "cache_write_tokens"])
        cached = 0 if request.format == "embeddings" else chance.choice([0, tokens // 2, tokens])
        return Reply(
            status=chance.choices([200, 429, 503, 529, 500], [30, 2, 1, 1, 1])[0],
            fault=chance.choices([None, "cut", "no_usage", "hang", "stall"], [50, 4, 4, 1, 1])[0],
            input_tokens=tokens,
            output_tokens=chance.choice([10**6, chance.randint(1, 500)]),
            **{cache: cached},
        )


def noted(deployment, *kinds):
    return [words for _, text in deployment.notes() if (words := text.split())[0] in kinds]


@contextmanager
def workers(deployment):
    keeper = deployment.script("keep_workers(2)")
    try:
        yield
    finally:
        deployment.open("end")
        keeper.kill()
        forked, gone = (
            {pid for _, pid, _ in noted(deployment, each)} for each in ("forked", "gone")
        )
        for pid in forked - gone:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bill_is_within_every_limit_and_the_ledger_agrees_with_it(url, tmp_path, seed):
    with BadProvider(seed) as provider:
        source = SOURCE.format(
            tests=str(Path(__file__).parents[2]),
            openai_url=provider.openai_url,
            anthropic_url=provider.anthropic_url,
            run_limit=RUN_LIMIT,
            tree_limit=TREE_LIMIT,
        )
        with Deployment(tmp_path, url, source) as deployment:
            app = deployment.app
            for name, limit in SHARED_LIMITS.items():
                app.set_shared_budget(name, limit)
            for number in range(AGENTS):
                stack = ["org", f"user:{number % 3}"]
                deployment.module.agent.dispatch({"item": f"{seed}.{number}"}, charge_to=stack)
            with workers(deployment):
                runs = eventually(lambda: ended(app), 100, interval=0.2, message="the runs to end")

            assert len(provider.killed) == KILLS
            check_limits(provider, runs)
            check_ledger(provider, app)
            check_nothing_is_repeated(deployment)


def ended(app):
    """Every run's status, once all have ended and no worker has anything left to charge."""
    runs = list(app.list_workflows())
    if all(run.status in ("completed", "failed", "cancelled") for run in runs):
        holds = [event for event in app.events() if event.type == "HoldPlaced"]
        if len(holds) == len(list(app.charges(kind="hold"))):
            return {run.id: app.workflow_status(run.id) for run in runs}
    return None


def check_limits(provider, runs):
    by_run, by_tree, by_budget = Counter(), Counter(), Counter()
    for request in provider.requests:
        run = runs[request.headers["x-run"]]
        by_run[run.id] += request.cost
        by_tree[run.parent_id or run.id] += request.cost
        by_budget.update(dict.fromkeys(run.shared_budgets, request.cost))

    assert max(by_run.values()) <= RUN_LIMIT
    assert max(by_tree.values()) <= TREE_LIMIT
    assert [name for name, limit in SHARED_LIMITS.items() if by_budget[name] > limit] == []
    assert any(run.failure and run.failure.limit for run in runs.values()), "No limit was met."


def check_ledger(provider, app):
    bills, estimates = defaultdict(list), defaultdict(list)
    for request in provider.requests:
        if request.cost:
            bills[request.headers["x-run"], request.headers["x-step"]].append(request.cost)
    for charge in app.charges(kind="hold"):
        if charge.estimated:
            estimates[charge.run_id, charge.step].append(charge)
        elif charge.cost_units:
            assert charge.cost_units in bills[charge.run_id, charge.step]
            bills[charge.run_id, charge.step].remove(charge.cost_units)

    assert estimates
    for step in {*bills, *estimates}:
        assert len(bills[step]) <= len(estimates[step])
        for charge, billed in zip_longest(estimates[step], bills[step], fillvalue=0):
            assert billed <= charge.cost_units
            app.correct_charge(charge.id, billed)

    assert list(app.charges(estimated=True)) == []
    assert sum(charge.cost_units for charge in app.charges()) == provider.billed
    assert app.shared_budget("org").cost_units == provider.billed


def check_nothing_is_repeated(deployment):
    latest, completed = {}, set()
    for kind, step, token in noted(deployment, "began", "completed"):
        if kind == "began":
            assert step not in completed
            latest[step] = token
        else:
            assert token == latest[step]
            completed.add(step)

    assert completed
