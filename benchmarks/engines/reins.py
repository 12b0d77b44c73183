"""Reins through its public API, with sync handlers and all five budgets set."""

import uuid
from collections.abc import Iterable
from contextlib import ExitStack
from functools import reduce
from typing import Any

from reins import Context, Reins, Worker, Workflow, WorkflowRun
from reins.application.reins import runtime_of
from reins.infrastructure.statistics import counting
from reins.interfaces.cli.commands.worker import relax_garbage_collector

from ..task import STATE, STEPS_PER_RUN, TOKEN, State, advance, join
from ..trial import Trial
from .base import Engine, Kind

RESULT_TIMEOUT_SECONDS = 600
SHARED_BUDGET = "everyone"


def branch(state: State) -> State:
    return advance({key: state[key] for key in STATE})


def gather(state: State) -> State:
    return {**join(state["branches"]), "_drop": ["items", "branches"]}


def emit(state: State, ctx: Context) -> None:
    for _ in range(state["tokens"]):
        ctx.emit(TOKEN)


class ReinsEngine(Engine):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.has_worker = trial.workload != "latency-inline"
        self.resources = ExitStack()
        self.app = self.resources.enter_context(Reins(trial.url))
        self.advance, self.branch, self.gather = map(self.app.step, (advance, branch, gather))
        self.emit = self.app.step(emit)
        self.workflows: dict[tuple[Kind, int], Any] = {}

    def install(self) -> None:
        self.app.set_shared_budget(SHARED_BUDGET, max_cost_units=10**9, per="month")

    def connect(self) -> None:
        if not self.has_worker:
            self.serve()

    def serve(self) -> None:
        self.define("chain", STEPS_PER_RUN)  # A worker needs a workflow's code, if it is code.
        relax_garbage_collector()  # As `reins worker` does.
        self.resources.enter_context(Worker(self.app, concurrency=self.trial.concurrency))

    def work_until_idle(self, concurrency: int = 8) -> None:
        Worker(self.app, concurrency).run_until_idle()

    def catch_up(self) -> None:
        """Bring the dashboard's tallies up to date, as `reins serve` would have done meanwhile."""
        counting.catch_up(runtime_of(self.app).store)

    def define(self, kind: Kind, size: int) -> None:
        async def as_code(run: WorkflowRun, state: State) -> State:
            for _ in range(size):
                state = await run.step(self.advance, state)
            return state

        if (kind, size) in self.workflows:
            return
        workflow = (
            self.app.workflow(f"{kind}_{size}")
            .version("v1")
            .max_transitions(size + 2)
            .max_for_each_items(size)
            .max_state_bytes(1024 + 256 * size)
            .max_cost_units(size + 1)
            .max_started_workflows(1)
        )
        if self.trial.engine == "reins-shared":
            workflow = workflow.charge_to(SHARED_BUDGET)
        match kind:
            case "chain" if self.trial.engine == "reins-code":
                workflow = workflow.as_code(as_code)
            case "chain":
                workflow = reduce(Workflow.then, [self.advance] * size, workflow)
            case "stream":
                workflow = workflow.then(self.emit)
            case "fanout":
                workflow = workflow.for_each("items", self.branch, "branches").then(self.gather)
            case "signal":
                workflow = workflow.wait_for_signal("go")
        self.workflows[kind, size] = workflow

    def start(self, kind: Kind, size: int) -> str:
        state = {**STATE, "items": list(range(size))} if kind == "fanout" else STATE
        if kind == "stream":
            state = {"tokens": size}
        return self.workflows[kind, size].dispatch(state, idempotency_key=str(uuid.uuid4()))

    def start_many(self, kind: Kind, size: int, count: int) -> list[str]:
        if self.trial.engine != "reins-bulk" and not self.trial.workload.startswith("marathon"):
            return super().start_many(kind, size, count)
        keys = [str(uuid.uuid4()) for _ in range(count)]
        return self.app.dispatch_many(self.workflows[kind, size], [STATE] * count, keys)

    def result(self, handle: str, poll_seconds: float) -> State:
        return self.app.result(handle, timeout=RESULT_TIMEOUT_SECONDS)

    def signal(self, handle: str) -> str:
        self.app.signal(handle, "go", advance(STATE))
        return handle

    def stream(self, handle: str) -> Iterable[object]:
        return (chunk.value for chunk in self.app.stream(handle))

    def close(self) -> None:
        self.resources.close()


ENGINE = ReinsEngine
