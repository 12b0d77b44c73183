"""LangGraph has no queue: runs are invoked on the client's threads, each with a connection."""

import os
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from operator import add
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

from ..task import STATE, State, advance, join
from .base import Engine, Kind

Handle = tuple[str, Future]


class Values(TypedDict, total=False):
    state: State
    size: int
    branches: Annotated[list[State], add]


def step(values: Any) -> Any:
    state = advance(values["state"])
    return Command(update={"state": state}, goto="step" if state["count"] < values["size"] else END)


def scatter(values: Any) -> list[Send]:
    return [Send("branch", {"state": values["state"]}) for _ in range(values["size"])]


def graphs() -> dict[Kind, StateGraph]:
    chain, fanout, signal = StateGraph(Values), StateGraph(Values), StateGraph(Values)
    chain.add_node("step", step).add_edge(START, "step")
    fanout.add_node("branch", lambda values: {"branches": [advance(values["state"])]})
    fanout.add_node("join", lambda values: {"state": join(values["branches"])})
    fanout.add_conditional_edges(START, scatter).add_edge("branch", "join")
    signal.add_node("wait", lambda _: {"state": interrupt("go")}).add_edge(START, "wait")
    return {"chain": chain, "fanout": fanout, "signal": signal}


class LangGraphEngine(Engine):
    has_worker = False

    def connect(self) -> None:
        os.environ["LANGSMITH_TRACING"] = "false"
        with PostgresSaver.from_conn_string(self.trial.url) as saver:
            saver.setup()
        self.local = threading.local()
        self.connections = ExitStack()
        self.pool = ThreadPoolExecutor(self.trial.concurrency, initializer=self._compile)

    def serve(self) -> None:
        """Stand in for a worker, with a process that has run one graph."""
        self.connect()
        self.result(self.start("chain", 1), 0)

    def start(self, kind: Kind, size: int) -> Handle:
        return self._submit(kind, str(uuid.uuid4()), {"state": STATE, "size": size})

    def result(self, handle: Handle, poll_seconds: float) -> State:
        return handle[1].result()["state"]

    def signal(self, handle: Handle) -> Handle:
        key, interrupted = handle
        interrupted.result()
        return self._submit("signal", key, Command(resume=advance(STATE)))

    def close(self) -> None:
        self.pool.shutdown()
        self.connections.close()

    def _compile(self) -> None:
        saver = self.connections.enter_context(PostgresSaver.from_conn_string(self.trial.url))
        self.local.graphs = {
            kind: graph.compile(checkpointer=saver) for kind, graph in graphs().items()
        }

    def _submit(self, kind: Kind, key: str, value: Any) -> Handle:
        config = {"configurable": {"thread_id": key}, "recursion_limit": 1_000_000}
        return key, self.pool.submit(
            lambda: self.local.graphs[kind].invoke(value, config, durability="sync")
        )


ENGINE = LangGraphEngine
