"""Many processes on one server, whose disk takes as long to flush as a cloud's does."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

from . import engines
from .engines.base import Engine
from .task import STATE, Metrics, require
from .trial import Trial
from .worker import worker_process

CLIENTS = 16
WORKERS = 8
_STEPS_PER_REQUEST = 3
_WARM_UP_REQUESTS = 5


def dispatches(engine: Engine, each: int) -> Metrics:
    return _from_clients(engine.trial, _dispatch, each)


def requests(engine: Engine, each: int) -> Metrics:
    with ExitStack() as stack:
        _start_workers(stack, engine, 2)
        return _from_clients(engine.trial, _request, each)


def long_runs(engine: Engine, steps: int) -> Metrics:
    """Each worker has room for one run, so no commit can be shared."""
    with ExitStack() as stack:
        _start_workers(stack, engine, WORKERS)
        _side_by_side(engine, 50)
        return {"per_second": WORKERS * steps / _side_by_side(engine, steps)}


def _side_by_side(engine: Engine, steps: int) -> float:
    engine.define("chain", steps)
    began = time.perf_counter()
    for handle in engine.start_many("chain", steps, WORKERS):
        require(engine.result(handle, 0.01), {**STATE, "count": steps})
    return time.perf_counter() - began


def _start_workers(stack: ExitStack, engine: Engine, count: int) -> None:
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(stack.enter_context, [worker_process(engine.trial) for _ in range(count)]))


def _dispatch(engine: Engine) -> None:
    engine.start("chain", _STEPS_PER_REQUEST)


def _request(engine: Engine) -> None:
    state = engine.result(engine.start("chain", _STEPS_PER_REQUEST), engine.trial.poll_seconds)
    require(state, {**STATE, "count": _STEPS_PER_REQUEST})


def _from_clients(trial: Trial, call: Callable[[Engine], None], each: int) -> Metrics:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(CLIENTS, context) as pool:
        together = manager.Barrier(CLIENTS, timeout=300)
        clients = [pool.submit(_client, trial, call, each, together) for _ in range(CLIENTS)]
        starts, ends = zip(*(client.result() for client in clients), strict=True)
    return {"per_second": CLIENTS * each / (max(ends) - min(starts))}


def _client(
    trial: Trial, call: Callable[[Engine], None], times: int, together: Barrier
) -> tuple[float, float]:
    engine = engines.load(trial)
    engine.connect()
    engine.define("chain", _STEPS_PER_REQUEST)
    for _ in range(_WARM_UP_REQUESTS):
        call(engine)
    together.wait()
    began = time.time()
    for _ in range(times):
        call(engine)
    ended = time.time()
    together.wait()
    engine.close()
    return began, ended
