"""Absurd. An SDK client owns one connection, so each worker thread gets its own client."""

import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from absurd_sdk import Absurd

from ..task import STATE, State, advance, join
from .base import Engine, Kind

QUEUE = "bench"


def chain(params: Any, ctx: Any) -> State:
    state = params["state"]
    for _ in range(params["size"]):
        state = ctx.step("step", lambda state=state: advance(state))
    return state


def fanout(params: Any, ctx: Any) -> State:
    def branch(index: int) -> State:
        return ctx.step(f"branch-{index}", lambda: advance(params["state"]))

    with ThreadPoolExecutor(4) as pool:
        return join(list(pool.map(branch, range(params["size"]))))


def signal(params: Any, ctx: Any) -> State:
    return ctx.await_event(str(ctx.task_id))


class AbsurdEngine(Engine):
    def install(self) -> None:
        absurdctl = Path(sys.executable).with_name("absurdctl")  # Bundles the schema; runs psql.
        subprocess.run(
            [absurdctl, "init", "-d", self.trial.url], check=True, stdout=subprocess.PIPE
        )
        with closing(Absurd(self.trial.url, queue_name=QUEUE)) as client:
            client.create_queue()

    def connect(self) -> None:
        self.client = Absurd(self.trial.url, queue_name=QUEUE)

    def serve(self) -> None:
        settings = {"batch_size": self.trial.batch_size, "poll_interval": self.trial.poll_seconds}
        for _ in range(self.trial.concurrency):
            app = Absurd(self.trial.url, queue_name=QUEUE)
            for task in (chain, fanout, signal):
                app.register_task(task.__name__)(task)
            threading.Thread(target=app.start_worker, kwargs=settings, daemon=True).start()

    def start(self, kind: Kind, size: int) -> str:
        params = {"state": STATE, "size": size}
        task = self.client.spawn(kind, params, queue=QUEUE, idempotency_key=str(uuid.uuid4()))
        return str(task["task_id"])

    def result(self, handle: str, poll_seconds: float) -> State:
        # await_task_result() sleeps at least 50 ms, so poll more tightly by hand.
        while True:
            snapshot = self.client.fetch_task_result(handle)
            if snapshot is None or snapshot.state in ("failed", "cancelled"):
                raise RuntimeError(f"The run did not complete: {snapshot}")
            if snapshot.state == "completed":
                return snapshot.result
            time.sleep(poll_seconds)

    def signal(self, handle: str) -> str:
        self.client.emit_event(handle, advance(STATE))
        return handle

    def close(self) -> None:
        self.client.close()


ENGINE = AbsurdEngine
