"""The same workflow, written in the builder and as code, ends alike and is charged alike.

They differ in two ways, both in the manual. A `repeat_until` is a transition, and a loop in code is
not. And the builder charges nothing for a failure that ends a run which no parent can repeat.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from random import Random

import pytest

from reins import NonRetryableError, RetryLater
from reins.testing import Sandbox

pytestmark = pytest.mark.slow

SEEDS_PER_TEST = 20
MODES = ({}, {"mode": "best_effort"}, {"mode": "first_success"}, {"mode": "quorum", "quorum": 2})
LIMITS = ("max_cost_units", "max_cost_units", "max_tree_cost_units", "charge_to", "max_transitions")


@dataclass
class Step:
    kind: str
    name: str
    mode: dict
    width: int
    cost_units: int
    max_attempts: int
    hold: int
    failure_share: float
    child: "Plan | None"


@dataclass
class Plan:
    name: str
    steps: list[Step]
    rounds: int
    limit: str | None = None
    allowed: int = 0


def new_plan(chance, name, *, is_child=False):
    steps = [new_step(chance, f"{name}.{at}", is_child) for at in range(chance.randint(1, 3))]
    if is_child:
        return Plan(name, steps[:1], 1)
    limit = chance.choice((None, *LIMITS))
    if limit == "max_transitions":
        return Plan(name, steps, 1, limit, chance.randint(1, 3))
    return Plan(name, steps, chance.randint(1, 3), limit, chance.randint(3, 40))


def new_step(chance, name, is_child):
    kinds = ("then", "for_each", "for_each", *(() if is_child else ("for_each", "child", "delay")))
    kind, mode = chance.choice(kinds), chance.choice(MODES)
    # Among items that must all succeed, the two charge at different moments, which a hold can see.
    hold = chance.choice((0, 0, 3)) if kind == "then" or mode else 0
    child = new_plan(chance, f"{name}.child", is_child=True) if kind == "child" else None
    figures = chance.randint(2, 3), chance.randint(1, 5), chance.randint(1, 2), hold
    return Step(kind, name, mode, *figures, chance.choice((0, 0.3, 0.6)), child)


@dataclass
class Writing:
    """One of the two forms of a plan. A handler's nth call does the same in both."""

    app: object
    form: str
    calls: list = field(default_factory=list)
    unfinished: dict = field(default_factory=lambda: defaultdict(dict))
    """By run and `ctx.key`: the cost of each task that has failed, in a step that needs it."""

    def workflow(self, plan):
        workflow = self.app.workflow(f"{self.form} {plan.name}")
        if plan.limit == "charge_to":
            self.app.set_shared_budget(name := f"{self.form} {plan.name}", plan.allowed)
            workflow = workflow.charge_to(name)
        elif plan.limit:
            workflow = getattr(workflow, plan.limit)(plan.allowed)
        parts = [self.workflow(s.child) if s.child else self._handler(s) for s in plan.steps]
        count = self.app.step(self._counter(plan), name=f"{self.form} {plan.name} count")
        write = self._in_the_builder if self.form == "builder" else self._as_code
        return write(workflow, plan, parts, count)

    def _in_the_builder(self, workflow, plan, parts, count):
        for step, part in zip(plan.steps, parts, strict=True):
            if step.kind == "then":
                workflow = workflow.then(part, name=step.name)
            elif step.kind == "for_each":
                options = {"concurrency": 1, "name": step.name, **step.mode}
                workflow = workflow.for_each(f"items{step.width}", part, step.name, **options)
            elif step.kind == "delay":
                workflow = workflow.delay(0, name=step.name)
            else:
                workflow = workflow.start_workflows("one", part, inherit_state=True, name=step.name)
                workflow = workflow.wait_for_workflows(mode="best_effort")
        if plan.rounds > 1:
            workflow = workflow.then(count).repeat_until(plan.steps[0].name, "done")
        return workflow

    def _as_code(self, workflow, plan, parts, count):
        async def take(run, state, step, part):
            if step.kind == "then":
                run.set_state(await run.step(part))
            elif step.kind == "for_each":
                items = state[f"items{step.width}"]
                results = await run.for_each(items, part, concurrency=1, **step.mode)
                run.set_state({step.name: results})
            elif step.kind == "delay":
                await run.sleep(0)
            else:
                run_ids = await run.start_workflows([state], part, None)
                await run.wait_for_workflows(run_ids, mode="best_effort")

        async def function(run, state):
            while True:
                for step, part in zip(plan.steps, parts, strict=True):
                    await take(run, state, step, part)
                if plan.rounds == 1 or (await run.step(count))["done"]:
                    return

        return workflow.as_code(function)

    def _counter(self, plan):
        rounds = iter(range(1, plan.rounds + 1))
        return lambda: {"done": next(rounds) == plan.rounds}

    def _handler(self, step):
        chance = Random(step.name)

        def handler(ctx, item=None):
            self.calls.append((step.name, item, ctx.attempt))
            if (luck := chance.random()) > 0.92:
                raise RetryLater(0)
            if step.hold:
                with ctx.spend(step.hold) as hold:
                    hold.settle(chance.randint(0, step.hold))
            if luck >= step.failure_share:
                self.unfinished[ctx.run_id].pop(ctx.key, None)
                return {step.name: luck}
            if step.kind == "then" or not step.mode:
                self.unfinished[ctx.run_id][ctx.key] = step.cost_units
            raise chance.choice((OSError, NonRetryableError))(step.name)

        options = {"cost_units": step.cost_units, "max_attempts": step.max_attempts, "backoff": [0]}
        return self.app.step(handler, name=f"{self.form} {step.name}", **options)

    def outcome(self, plan, run_id):
        """Of the run and of each of its children, with the two differences evened out."""
        children = sorted(self.app.list_workflows(parent_id=run_id), key=lambda r: r.created_at)
        are_children_metered = plan.limit in ("max_tree_cost_units", "charge_to")
        endings = [self._ending(run_id, is_failure_free=True)]
        endings += [self._ending(c.id, is_failure_free=not are_children_metered) for c in children]
        return {"calls": self.calls, "endings": endings}

    def _ending(self, run_id, *, is_failure_free):
        status = self.app.workflow_status(run_id)
        cost, failure = status.budget["cost_units"], status.failure
        prefix = status.name.removeprefix(f"{self.form} ")  # A child inherits others' results.
        if self.form == "builder" and is_failure_free:
            cost += sum(self.unfinished[run_id].values())
        return {
            "status": status.status.value,
            "failure": failure
            and (failure.kind, failure.error_type, failure.limit, failure.needed),
            "results": {k: value for k, value in status.state.items() if k.startswith(prefix)},
            "cost_units": cost,
            "started_workflows": status.budget["started_workflows"],
        }


@pytest.mark.parametrize("first", range(0, 2 * SEEDS_PER_TEST, SEEDS_PER_TEST))
def test_the_builder_and_code_end_alike_and_are_charged_alike(app, url, first):
    state, seen = {"one": [0], "items2": [0, 1], "items3": [0, 1, 2]}, Counter()
    with Sandbox(app, url) as sandbox:
        for seed in range(first, first + SEEDS_PER_TEST):
            plan = new_plan(Random(seed), f"seed{seed}")
            forms = Writing(app, "builder"), Writing(app, "code")
            run_ids = [form.workflow(plan).dispatch(state) for form in forms]
            sandbox.run_until_idle()

            built, coded = (f.outcome(plan, at) for f, at in zip(forms, run_ids, strict=True))
            assert built == coded, plan
            failure = built["endings"][0]["failure"]
            seen[failure[0] if failure else built["endings"][0]["status"]] += 1

    assert seen.keys() == {"completed", "step_failed", "budget_exceeded"}
