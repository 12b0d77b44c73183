"""Agents on workers that are killed, against a bad provider whose bill is then checked.

A seed fixes what the provider does with each request, but not the timing of the processes. The
source defines the workflow `agent`, and `warm_up()`. Its requests say who sends them, in the
headers `x-run`, `x-step` and `x-worker`, and what they are for in `x-path`.
"""

import os
import random
import signal
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from .processes import Deployment
from .provider import Provider, Reply
from .waiting import eventually

SEEDS = range(int(os.environ.get("REINS_TEST_BILL_SEEDS", "1")))
RUN_LIMIT, TREE_LIMIT = 12_000, 20_000
SHARED_LIMITS = {"org": 60_000, "user:0": 6_000, "user:1": 25_000, "user:2": 50_000}
AGENTS, KILLS = 6, 2

_KEEPER = """
def keep_workers(count):
    '''They are forks, since importing the SDKs takes longer than all the rest.'''
    import gc
    from reins import Worker

    gc.freeze()
    while not (folder / "end.open").exists():
        if count:
            count -= 1
        else:
            note(f"gone {os.wait()[0]} -")
        if not (folder / "end.open").exists():
            if not (pid := os.fork()):
                Worker(app, lease_seconds=1).run()
                os._exit(0)
            note(f"forked {pid} -")
"""


@contextmanager
def proven(provider, source, url, folder):
    """Run the agents to their ends, check the limits and the ledger, and give the deployment."""
    source = source.format(
        tests=str(Path(__file__).parents[1]),
        openai_url=provider.openai_url,
        anthropic_url=provider.anthropic_url,
        run_limit=RUN_LIMIT,
        tree_limit=TREE_LIMIT,
    )
    with provider, Deployment(folder, url, source + _KEEPER) as deployment:
        app = deployment.app
        for name, limit in SHARED_LIMITS.items():
            app.set_shared_budget(name, limit)
        for number in range(AGENTS):
            stack = ["org", f"user:{number % 3}"]
            deployment.module.agent.dispatch({"item": f"{provider.seed}.{number}"}, charge_to=stack)
        with _workers(deployment):
            runs = eventually(lambda: _ended(app), 100, interval=0.2, message="the runs to end")

        assert len(provider.killed) == KILLS
        _check_limits(provider, runs)
        _check_ledger(provider, app)
        yield deployment


class BadProvider(Provider):
    def __init__(self, seed, saying=lambda request: Reply(), may_kill=lambda request: True):
        super().__init__(self.decide)
        self.seed, self.asked, self.killed = seed, Counter(), set()
        self._saying, self._may_kill = saying, may_kill

    def decide(self, request):
        """It often bills all that a request allows: a token a byte, at the cache's dear rate."""
        path, worker = request.headers["x-path"], int(request.headers["x-worker"])
        self.asked[path] += 1
        chance = random.Random(f"{self.seed}:{path}:{self.asked[path]}")
        is_due = len(self.killed) < min(request.number // 8, KILLS) and self._may_kill(request)
        if is_due and worker not in self.killed:
            self.killed.add(worker)
            os.kill(worker, signal.SIGKILL)
        tokens = chance.choice([request.size, chance.randint(1, request.size)])
        cache = chance.choice(["cache_read_tokens", "cache_write_tokens"])
        cached = 0 if request.format == "embeddings" else chance.choice([0, tokens // 2, tokens])
        return replace(
            self._saying(request),
            status=chance.choices([200, 429, 503, 529, 500], [30, 2, 1, 1, 1])[0],
            fault=chance.choices([None, "cut", "no_usage", "hang", "stall"], [50, 4, 4, 1, 1])[0],
            input_tokens=tokens,
            output_tokens=chance.choice([10**6, chance.randint(1, 500)]),
            **{cache: cached},
        )


def noted(deployment, *kinds):
    return [words for _, text in deployment.notes() if (words := text.split())[0] in kinds]


@contextmanager
def _workers(deployment):
    keeper = deployment.script("warm_up(); keep_workers(2)")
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


def _ended(app):
    """Every run's status, once all have ended and no worker has anything left to charge."""
    runs = list(app.list_workflows())
    if all(run.status in ("completed", "failed", "cancelled") for run in runs):
        holds = [event for event in app.events() if event.type == "HoldPlaced"]
        if len(holds) == len(list(app.charges(kind="hold"))):
            return {run.id: app.workflow_status(run.id) for run in runs}
    return None


def _check_limits(provider, runs):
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


def _check_ledger(provider, app):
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
        dearest = sorted(estimates[step], key=lambda charge: -charge.cost_units)
        for charge, billed in zip_longest(dearest, sorted(bills[step])[::-1], fillvalue=0):
            assert billed <= charge.cost_units
            app.correct_charge(charge.id, billed)

    assert list(app.charges(estimated=True)) == []
    assert sum(charge.cost_units for charge in app.charges()) == provider.billed
    assert app.shared_budget("org").cost_units == provider.billed
