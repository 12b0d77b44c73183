"""Readers of the event stream over HTTP, who wait for a type of event that does not come."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPResponse
from typing import TYPE_CHECKING

import psutil

from support.ports import free_port
from support.waiting import eventually

from ..study import Figure, Ratio, Study
from ..task import Metrics, require

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

SECONDS = 5
DISPATCHES_PER_SECOND = 200


def idle_readers(engine: "ReinsEngine", count: int) -> Metrics:
    waiting, port = engine.app.workflow("waiting").wait_for_signal("go"), free_port()
    command = [sys.executable, "-m", "reins.interfaces.cli", "serve", "--port", str(port)]
    with ExitStack() as stack:
        process = subprocess.Popen([*command, "--db", engine.trial.url], stdout=subprocess.DEVNULL)
        stack.enter_context(process)
        stack.callback(process.terminate)
        server = psutil.Process(process.pid)
        eventually(lambda: any(each.status == "LISTEN" for each in server.net_connections()))

        def busy_percent() -> float:
            server.cpu_percent()
            for _ in range(SECONDS * DISPATCHES_PER_SECOND):
                waiting.dispatch({})
                time.sleep(1 / DISPATCHES_PER_SECOND)
            return server.cpu_percent()

        metrics = {"busy_alone_percent": busy_percent()}
        readers = [_reader(stack, port) for _ in range(count)]
        time.sleep(1)
        metrics["idle_percent"] = server.cpu_percent(interval=SECONDS)
        metrics |= {"busy_percent": busy_percent(), "threads": server.num_threads()}
        run_id, began = waiting.dispatch({}), time.perf_counter()
        engine.app.signal(run_id, "go")
        for reader in readers:
            data = next(line for line in reader if line.startswith(b"data:"))
            require(json.loads(data.removeprefix(b"data:"))["run_id"], run_id)
        return metrics | {"delivery_ms": (time.perf_counter() - began) * 1000}


def _reader(stack: ExitStack, port: int) -> HTTPResponse:
    connection = stack.enter_context(closing(HTTPConnection("127.0.0.1", port, timeout=60)))
    connection.request("GET", "/api/events/stream?type=Signaled")
    return stack.enter_context(connection.getresponse())


STUDIES = [
    Study(
        "idle-readers",
        idle_readers,
        200,
        [
            Figure("{size:,} idle readers of events: server, % of a core", "idle_percent"),
            Ratio(
                "Busy log with no reader, {size:,} idle: server, % of a core",
                "busy_alone_percent",
                "busy_percent",
            ),
            Figure("{size:,} idle readers: server's threads", "threads"),
            Figure("{size:,} idle readers: until all have an event, ms", "delivery_ms"),
        ],
    )
]
