"""Reins through its public API, with sync handlers and all five budgets set."""

import uuid
from contextlib import ExitStack
from typing import Any

from reins import Reins, Worker

from ..task import STATE, State, advance, join
from ..trial import Trial
from .base import Engine, Kind

RESULT_TIMEOUT_SECONDS = 600


def branch(state: State) -> State:
    return advance({key: state[key] for key in STATE})


def gather(state: State) -> State:
    return {**join(state["branches"]), "_drop": ["items", "branches"]}


class ReinsEngine(Engine):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.resources = ExitStack()
        self.app = self.resources.enter_context(Reins(trial.url))
        self.advance, self.branch, self.gather = map(self.app.step, (advance, branch, gather))
        self.workflows: dict[tuple[Kind, int], Any] = {}

    def connect(self) -> None:
        self.app.find_run("none")  # The first use creates the tables.

    def serve(self) -> None:
        self.resources.enter_context(Worker(self.app, concurrency=self.trial.concurrency))

    def define(self, kind: Kind, size: int) -> None:
        workflow = (
            self.app.workflow(f"{kind}_{size}")
            .version("v1")
            .max_transitions(size + 2)
            .max_for_each_items(size)
            .max_state_bytes(1024 + 256 * size)
            .max_cost_units(size + 1)
            .max_started_workflows(1)
        )
        match kind:
            case "chain":
                for _ in range(size):
                    workflow = workflow.then(self.advance)
            case "fanout":
                workflow = workflow.for_each("items", self.branch, "branches").then(self.gather)
            case "signal":
                workflow = workflow.wait_for_signal("go")
        self.workflows[kind, size] = workflow

    def start(self, kind: Kind, size: int) -> str:
        state = {**STATE, "items": list(range(size))} if kind == "fanout" else STATE
        return self.workflows[kind, size].idempotency_key(str(uuid.uuid4())).dispatch(state)

    def result(self, handle: str, poll_seconds: float) -> State:
        return self.app.result(handle, timeout=RESULT_TIMEOUT_SECONDS)

    def signal(self, handle: str) -> str:
        self.app.signal(handle, "go", advance(STATE))
        return handle

    def close(self) -> None:
        self.resources.close()


ENGINE = ReinsEngine
