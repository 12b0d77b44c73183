"""Workflows that between them record most kinds of event, with handlers that keep a log."""

import asyncio
from collections import defaultdict

from reins import NonRetryableError, StepFailedError, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying

KINDS = ("steps", "code")
STATE = {"words": ["a", "b", "c"]}


class Specimens:
    def __init__(self, app):
        self.app = app
        self.calls = defaultdict(list)
        """By run id."""
        self.during_item = lambda ctx, item: None

        @app.step(backoff=[0])
        def begin(state, ctx):
            self.calls[ctx.run_id].append("begin")
            if ctx.attempt == 1:
                raise OSError("A passing fault.")
            return {"log": ["a beginning that is long enough to be extended"]}

        @app.step(cost_units=2)
        def shout(item, ctx):
            self.calls[ctx.run_id].append(item)
            with ctx.spend(up_to=10) as hold:
                self.during_item(ctx, item)
                hold.settle(3)
            return item.upper()

        @app.step
        def refuse():
            raise NonRetryableError("No.")

        @app.step
        def finish(state, ctx):
            self.calls[ctx.run_id].append("finish")
            return {"log": [*state["log"], "end"], "_drop": ["started_workflow_ids"]}

        @app.step
        def measure(state):
            return {"length": len(state["item"])}

        self.child = child = app.workflow("child").then(measure)
        self.steps = (
            app.workflow("steps")
            .max_cost_units(60)
            .max_tree_cost_units(100)
            .then(begin)
            .for_each("words", shout, "shouts", concurrency=1)
            .start_workflows("shouts", child)
            .wait_for_workflows()
            .wait_for_signal("go", "word")
            .then(finish)
        )

        @app.workflow("code").max_cost_units(60).max_tree_cost_units(100).as_code
        async def code(run, state):
            log = (await run.step(begin, state))["log"]
            run.set_state(log=log, is_patched=run.patched("shouting"))
            try:
                await run.step(refuse)
            except StepFailedError:
                shouts = await run.for_each(state["words"], shout, concurrency=1)
            results = await run.wait_for_workflows(await run.start_workflows(shouts, child))
            word = await asyncio.wait_for(run.wait_for_signal("go"), 3600)
            log = (await run.step(finish, {"log": log}))["log"]
            return {"log": log, "shouts": shouts, "workflow_results": results, "word": word}

        self.code = code
        undo = app.step(lambda: None, name="undo")
        self.saga = (
            app.workflow("saga")
            .max_transitions(3)
            .parallel(begin, undo)
            .for_each("words", refuse, "none", mode="best_effort", failures_key="refused")
            .run_workflow(child, "measured")
            .then(begin, name="again", compensate=undo)
            .repeat_until("again", "log", max_iterations=2)
            .wait_for_decision(timeout=3600)
            .then(refuse, name="last")
        )

    def undone(self):
        """A run that operators have steered, and that has failed and been compensated."""
        app, run_id = self.app, self.saga.dispatch(STATE | {"item": "x"})
        app.pause(run_id)
        app.resume(run_id)
        self.work()
        app.raise_budget(run_id, max_transitions=10)
        self.work()
        app.approve(run_id)
        self.work()
        return run_id

    def work(self):
        Worker(self.app).run_until_idle()

    def finished(self, kind, state=STATE, **options):
        run_id = getattr(self, kind).dispatch(state, **options)
        self.finish([run_id])
        return run_id

    def finish(self, run_ids):
        self.work()
        for run_id in run_ids:
            if self.app.workflow_status(run_id).status == "waiting_for_signal":
                self.app.signal(run_id, "go", "now")
        self.work()


def assert_tables_match_the_log(app):
    assert verifying.verify(runtime_of(app).store) == []


def version_of(app, run_id, kind, nth=1):
    return [event.version for event in app.history(run_id) if event.type == kind][nth - 1]
