"""What handlers emit: how soon a reader has it, how much can pass, and what idle readers cost."""

import asyncio
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import psutil
import psycopg

from ..study import Figure, Study
from ..task import Metrics, require
from ..worker import worker_process

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

TOKENS_A_SECOND = 50
TALK_SECONDS = 10
IDLE_SECONDS = 30  # Long enough to hold one keep-alive of each reader.
CONNECTIONS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"


def define(app: Any) -> Any:
    @app.step
    async def talk(ctx):
        began = time.monotonic()
        for number in range(1, TOKENS_A_SECOND * TALK_SECONDS + 1):
            await asyncio.sleep(began + number / TOKENS_A_SECOND - time.monotonic())
            ctx.emit(time.time())

    return app.workflow("talking").then(talk)


def live(engine: "ReinsEngine", handlers: int) -> Metrics:
    """Every reader is in this process, and every handler in the worker's."""
    app, delays = engine.app, []

    async def read(run_id: str) -> None:
        delays.extend([time.time() - chunk.value async for chunk in app.aio.stream(run_id)])

    async def read_all() -> None:
        readers = asyncio.gather(*map(read, app.dispatch_many(define(app), [{}] * handlers)))
        await asyncio.sleep(1)
        await app.aio.resume_queue("default")
        await readers

    app.pause_queue("default")
    with worker_process(replace(engine.trial, concurrency=handlers), define) as pid:
        asyncio.run(read_all())
        worker_seconds = sum(psutil.Process(pid).cpu_times()[:2])
    require(len(delays), handlers * TOKENS_A_SECOND * TALK_SECONDS)
    cuts = statistics.quantiles(delays, n=100)
    return {
        "p50_ms": cuts[49] * 1000,
        "p99_ms": cuts[98] * 1000,
        "worker_cpu_seconds": worker_seconds,
        "reader_cpu_seconds": time.process_time(),
    }


def idle(engine: "ReinsEngine", readers: int) -> Metrics:
    """Each follows a run of its own, which waits for a signal."""
    url, waiting = engine.trial.url, engine.app.workflow("silent").wait_for_signal("go")
    run_ids = engine.app.dispatch_many(waiting, [{}] * readers)
    engine.work_until_idle()
    engine.app.close()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, readers + 1024), most_files))
    with _server(url) as (server, port), ExitStack() as stack:
        lines = [stack.enter_context(_reader(port, run_id)) for run_id in run_ids]
        time.sleep(2)
        cpu_percent = server.cpu_percent(interval=IDLE_SECONDS)
        with psycopg.connect(url) as connection:
            ((connections,),) = connection.execute(CONNECTIONS)
        engine.app.cancel(run_ids[0])
        require(any(b"event: end" in line for line in lines[0]), True)
    return {"cpu_percent": cpu_percent, "connections": connections}


@contextmanager
def _server(url: str) -> Iterator[tuple[psutil.Process, int]]:
    command = [sys.executable, "-m", "reins.interfaces.cli", "--db", url, "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            port = int(process.stdout.readline().rpartition(b":")[2])
            yield psutil.Process(process.pid), port
        finally:
            process.kill()


@contextmanager
def _reader(port: int, run_id: str) -> Iterator[Iterator[bytes]]:
    with socket.create_connection(("127.0.0.1", port), 60) as line, line.makefile("rb") as answer:
        line.sendall(f"GET /api/runs/{run_id}/stream HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        require(answer.readline(), b"HTTP/1.1 200 OK\r\n")
        yield answer


STUDIES = [
    Study(
        "stream-latency",
        live,
        500,
        [Figure("{size:,} handlers at 50 tokens/s: emit to reader, p99 ms", "p99_ms")],
    ),
    Study(
        "stream-idle",
        idle,
        2000,
        [
            Figure("{size:,} idle stream readers: server, % of a core", "cpu_percent"),
            Figure("{size:,} idle stream readers: database connections", "connections"),
        ],
        first_round_only=True,
    ),
]
