"""DBOS, through a queue; or, as dbos-direct, started in the client's own process."""

import asyncio
import os
import uuid
from collections.abc import Iterable
from typing import Any

from dbos import DBOS, DBOSClient

from ..task import STATE, TOKEN, State, advance, join
from ..trial import Trial
from .base import Engine, Kind

QUEUE = "bench"


@DBOS.step()
def step(state: State) -> State:
    return advance(state)


@DBOS.step()
async def async_step(state: State) -> State:
    return advance(state)


@DBOS.workflow(name="chain")
def chain(state: State, size: int) -> State:
    for _ in range(size):
        state = step(state)
    return state


@DBOS.workflow(name="fanout")
async def fanout(state: State, size: int) -> State:
    return join(await asyncio.gather(*(async_step(state) for _ in range(size))))


@DBOS.workflow(name="signal")
def signal(state: State, size: int) -> State:
    return DBOS.recv(timeout_seconds=60)


@DBOS.step()
def emit(size: int) -> None:
    for _ in range(size):
        DBOS.write_stream(QUEUE, TOKEN)


@DBOS.workflow(name="stream")
def stream(state: State, size: int) -> State:
    emit(size)
    DBOS.close_stream(QUEUE)
    return state


class DbosEngine(Engine):
    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.has_worker = trial.engine != "dbos-direct"

    def install(self) -> None:
        self.serve()  # Launching once migrates the schema and registers the queue.
        if self.has_worker:
            DBOS.destroy()

    def connect(self) -> None:
        url = self.trial.url
        self.client: Any = DBOSClient(system_database_url=url) if self.has_worker else DBOS

    def serve(self) -> None:
        DBOS(
            config={
                "name": "bench",
                "system_database_url": self.trial.url,
                "application_version": "1",
                "executor_id": str(os.getpid()),
                "enable_otlp": False,
                "log_level": "ERROR",
                "notification_listener_polling_interval_sec": self.trial.poll_seconds,
                "db_engine_kwargs": {"pool_pre_ping": False},
                "max_executor_threads": self.trial.threads,
            }
        )
        DBOS.launch()
        if self.has_worker:
            DBOS.register_queue(
                QUEUE,
                worker_concurrency=self.trial.concurrency,
                polling_interval_sec=self.trial.poll_seconds,
            )

    def start(self, kind: Kind, size: int) -> Any:
        if not self.has_worker:
            return DBOS.start_workflow({"chain": chain, "signal": signal}[kind], STATE, size)
        request = {
            "queue_name": QUEUE,
            "workflow_name": kind,
            "workflow_id": str(uuid.uuid4()),
            "app_version": "1",
        }
        return self.client.enqueue(request, STATE, size)

    def result(self, handle: Any, poll_seconds: float) -> State:
        return handle.get_result(polling_interval_sec=poll_seconds)

    def signal(self, handle: Any) -> Any:
        self.client.send(handle.get_workflow_id(), advance(STATE))
        return handle

    def stream(self, handle: Any) -> Iterable[object]:
        poll_seconds = self.trial.poll_seconds
        return self.client.read_stream(
            handle.get_workflow_id(), QUEUE, polling_interval_sec=poll_seconds
        )

    def close(self) -> None:
        self.client.destroy()


ENGINE = DbosEngine
