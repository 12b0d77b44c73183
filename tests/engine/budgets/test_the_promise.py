"""If handlers keep within their holds, real spending passes no budget, and no hold is leaked.

Handlers note each payment in a file, as a provider's bill would, while workers are killed.
"""

import random
from collections import Counter

from support.processes import Deployment
from support.waiting import eventually

from .ledgers import PATIENCE, balance, outcomes

RUNS, WORKERS, KILLS = 200, 3, 4
BUDGET, RUN_BUDGET, HOLD = 5000, 70, 20  # Left alone, the runs would spend about 7,500.
IN_TREE, TREE_BUDGET = 50, 400

SPENDERS = f"""
import asyncio
import random

def pay(ctx):
    price = random.randint(1, {HOLD})
    note(f"{{ctx.run_id}} {{price}}")
    if random.random() < 0.1:
        raise ConnectionError("The answer was lost.")
    return price

@app.step(max_attempts=20, backoff=[0])
def think(ctx):
    with ctx.spend(up_to={HOLD}) as hold:
        price = pay(ctx)
        time.sleep(0.1)
        hold.settle(price)

@app.step(max_attempts=20, backoff=[0])
async def search(ctx):
    async with ctx.spend(up_to={HOLD}) as hold:
        price = pay(ctx)
        await asyncio.sleep(0.1)
        hold.settle(price)

@app.step
def use_up(state, ctx):
    with ctx.spend(up_to=state["rest"]):
        pass

random.seed(os.environ.get("SEED"))
flow = app.workflow("flow").max_cost_units({RUN_BUDGET})
flow = flow.then(think).for_each("items", search, "out")
"""


def work_while_workers_are_killed(deployment):
    """Each victim is the worker that paid last, so it is most likely inside a hold."""

    def hire(seed):
        code = "from reins import Worker; Worker(app, concurrency=6, lease_seconds=1).run()"
        worker = deployment.script(code, SEED=str(seed))
        alive[worker.pid] = worker

    alive = {}
    for seed in range(WORKERS):
        hire(seed)
    for payments in sorted(random.Random(4).sample(range(20, 250), KILLS)):
        payers = eventually(
            lambda at=payments: [pid for pid, _ in deployment.notes()[at:] if pid in alive],
            PATIENCE,
        )
        alive.pop(payers[-1]).kill()
        hire(payments)
    eventually(lambda: not outcomes(deployment.app)["running"], PATIENCE, interval=0.2)


def test_real_spending_stays_within_every_budget_while_workers_are_killed(url, tmp_path):
    with Deployment(tmp_path, url, SPENDERS) as deployment:
        app, flow = deployment.app, deployment.module.flow.charge_to("acme")
        app.set_shared_budget("acme", BUDGET)
        root = app.workflow("root").max_tree_cost_units(TREE_BUDGET)
        root = root.start_workflows("parts", flow.with_priority(1), inherit_state=True)
        root_id = root.dispatch({"items": [1, 2], "parts": [0] * IN_TREE})
        run_ids = app.dispatch_many(flow, [{"items": [1, 2]}] * (RUNS - IN_TREE))
        work_while_workers_are_killed(deployment)

        tree = app.workflow_status(root_id)
        run_ids += tree.state["started_workflow_ids"]
        paid, payments = Counter(), Counter()
        for _, text in deployment.notes():
            run_id, price = text.split()
            paid[run_id] += int(price)
            payments[run_id] += 1

        ledger, lost, stopped_by = 0, 0, Counter()
        for run_id in run_ids:
            status, events = app.workflow_status(run_id), app.history(run_id)
            kinds = Counter(event.type for event in events)
            declared = kinds["ItemCompleted"] + (kinds["StepCompleted"] > 0)
            errors = Counter(e.failure.error_type for e in events if e.type == "AttemptFailed")
            unsettled = kinds["HoldPlaced"] - kinds["HoldSettled"] + errors["ConnectionError"]
            charged = status.budget["cost_units"]

            assert payments[run_id] <= kinds["HoldPlaced"]
            assert paid[run_id] + declared <= charged <= RUN_BUDGET
            if not errors["WorkerLost"] and status.status == "completed":
                assert charged <= paid[run_id] + declared + (HOLD - 1) * unsettled
            ledger += charged
            lost += errors["WorkerLost"]
            stopped_by[status.failure and status.failure.limit] += 1

        assert paid.total() <= ledger <= BUDGET
        assert balance(app) == (ledger, 0)
        paid_in_tree = sum(paid[run_id] for run_id in run_ids[-IN_TREE:])
        assert 0 < paid_in_tree <= tree.budget["tree_cost_units"] <= TREE_BUDGET
        assert lost, "No kill caught a handler at work."
        assert {*stopped_by} - {"max_cost_units"} == {None, "shared_budget", "max_tree_cost_units"}

        # Runs were refused only when too little was left, and all that is left can be used.
        assert BUDGET - ledger <= HOLD + 2
        app.set_shared_budget("acme", BUDGET + 1)
        last = app.workflow("last").charge_to("acme").then("use_up")
        app.result(last.dispatch({"rest": BUDGET - ledger}), PATIENCE)
        assert balance(app) == (BUDGET + 1, 0)
