"""Temporal. Steps are activities; as temporal-local, local activities, persisted in batches."""

import asyncio
import threading
import uuid
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from ..task import STATE, State, advance, join
from .base import Engine, Kind

QUEUE = "bench"


@activity.defn
async def step(state: State) -> State:
    return advance(state)


@workflow.defn(name="run")
class Run:
    received: State | None = None

    @workflow.signal
    def go(self, state: State) -> None:
        self.received = state

    @workflow.run
    async def run(self, kind: str, state: State, size: int, local: bool) -> Any:
        execute = workflow.execute_local_activity if local else workflow.execute_activity

        def call(state: State) -> Any:
            return execute(step, state, start_to_close_timeout=timedelta(minutes=5))

        if kind == "signal":
            await workflow.wait_condition(lambda: self.received is not None)
            return self.received
        if kind == "fanout":
            return join(await asyncio.gather(*(call(state) for _ in range(size))))
        for _ in range(size):
            state = await call(state)
        return state


class TemporalEngine(Engine):
    def connect(self) -> None:
        self.runner = asyncio.Runner()
        self.client = self.runner.run(Client.connect(self.trial.url))
        self.wait = self.runner.get_loop().run_until_complete

    def serve(self) -> None:
        threading.Thread(target=lambda: asyncio.run(self._work()), daemon=True).start()

    def start(self, kind: Kind, size: int) -> Any:
        return self.wait(
            self.client.start_workflow(
                "run",
                args=[kind, STATE, size, self.trial.engine == "temporal-local"],
                id=str(uuid.uuid4()),
                task_queue=QUEUE,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        )

    def result(self, handle: Any, poll_seconds: float) -> State:
        return self.wait(handle.result())

    def signal(self, handle: Any) -> Any:
        self.wait(handle.signal("go", advance(STATE)))
        return handle

    def close(self) -> None:
        self.runner.close()

    async def _work(self) -> None:
        await Worker(
            await Client.connect(self.trial.url),
            task_queue=QUEUE,
            workflows=[Run],
            activities=[step],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_cached_workflows=2000,
            max_concurrent_workflow_tasks=self.trial.concurrency,
            max_concurrent_activities=self.trial.concurrency,
            max_concurrent_local_activities=self.trial.concurrency,
        ).run()


ENGINE = TemporalEngine
