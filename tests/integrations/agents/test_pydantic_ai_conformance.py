"""pydantic-ai's own suite for durable engines. A fork stands for recovery: it replays afresh.

Every case applies. The suite skips that of MCP unless the package `fastmcp` is installed.
"""

import anyio
import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from reins import Reins, Worker
from reins.integrations.pydantic_ai import ReinsDurability


class Engine:
    name = "Reins"

    def __init__(self, app):
        self.app = app
        self.outputs = {}

    def durability(self):
        return ReinsDurability(self.app)

    async def run(self, agent, prompt):
        self.prefix = f"{agent.name}."

        @self.app.workflow("suite").as_code
        async def suite(run, state):
            try:
                self.outputs[run.id] = (await agent.run(prompt)).output
            except Exception as error:  # noqa: BLE001
                self.outputs[run.id] = error

        return await anyio.to_thread.run_sync(self.finish, suite.dispatch())

    async def recover(self, run, *, after=None):
        ends = self.events(run.id, "StepCompleted", "StepFailed")
        fork = self.app.fork(run.id, at=ends[(after or 0) - 1].version)
        return await anyio.to_thread.run_sync(self.finish, fork)

    def finish(self, run_id):
        with Worker(self.app):
            self.app.result(run_id, timeout=30)
        units, failed = (
            [event.step.removeprefix(self.prefix) for event in self.events(run_id, kind)]
            for kind in ("StepCompleted", "StepFailed")
        )
        return EngineRun(run_id, self.outputs[run_id], units, failed=failed)

    def events(self, run_id, *kinds):
        return [event for event in self.app.history(run_id) if event.type in kinds]


class TestReins(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, sqlite_url):
        with Reins(sqlite_url) as app:
            yield Engine(app)
