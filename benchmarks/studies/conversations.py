"""Sessions: the time of a turn, of draining a backlog, and of resuming after many rounds."""

import random
import statistics
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..study import Ratio, Study, Tenfold
from ..task import Metrics, require
from ..worker import worker_process

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

_SAMPLES = 30
_EARLY = 10
_PATIENCE_SECONDS = 600


def define(app: Any) -> Any:
    @app.step
    def double(number):
        return 2 * number

    @app.workflow("chat").as_code
    async def chat(run, state):
        while True:
            message = await run.receive("say")
            message.reply(2 * message.payload)

    @app.workflow("signalled").as_code
    async def signalled(run, state):
        return {"twice": 2 * await run.wait_for_signal("say")}

    @app.workflow("one_at_a_time").as_code
    async def one_at_a_time(run, state):
        message = await run.receive("say")
        message.reply(await run.step(double, message.payload))

    @app.workflow("rounds").as_code
    async def rounds(run, state):
        if state["left"]:
            await run.step(double, 1)
            await run.start_over({"left": state["left"] - 1})
        while True:
            (await run.receive("say")).reply(state["left"])

    app.register(app.workflow("signalled_steps").wait_for_signal("say", "twice"))
    return chat


def turn(engine: "ReinsEngine", late_turn: int) -> Metrics:
    """The samples alternate, so that a busy moment of the machine's falls on all alike."""
    chat = define(app := engine.app)

    def say(key: str) -> None:
        receipt = app.signal(app.session(chat, key), "say", 21)
        require(app.wait_for_reply(receipt, _PATIENCE_SECONDS), 42)

    def finish(run_id: str, payload: int) -> None:
        app.signal(run_id, "say", payload)
        require(app.result(run_id, _PATIENCE_SECONDS)["twice"], 42)

    seconds: dict[str, list[float]] = {"early": [], "late": [], "code": [], "steps": []}
    with worker_process(engine.trial, define):
        for _ in range(late_turn - 1):
            say("late")
        for sample in range(_SAMPLES):
            for _ in range(_EARLY - 1):
                say(early := f"early-{sample}")
            code, steps = app.dispatch("signalled"), app.dispatch("signalled_steps")
            seconds["early"].append(_after_a_pause(say, early))
            seconds["late"].append(_after_a_pause(say, "late"))
            seconds["code"].append(_after_a_pause(finish, code, 21))
            seconds["steps"].append(_after_a_pause(finish, steps, 42))
    return {f"{name}_ms": statistics.median(each) * 1000 for name, each in seconds.items()}


def drain(engine: "ReinsEngine", messages: int) -> Metrics:
    """Each message has a run of its own, so there is a handover after each."""
    define(app := engine.app)
    session = app.session("one_at_a_time", "customer")
    receipts = [app.signal(session, "say", number) for number in range(messages)]
    began = time.perf_counter()
    engine.work_until_idle()
    seconds = time.perf_counter() - began
    require(app.wait_for_reply(receipts[-1], 0), 2 * (messages - 1))
    return {"seconds": seconds}


def resume(engine: "ReinsEngine", many_rounds: int) -> Metrics:
    """Each sample has a new worker, and a run that no earlier sample has made longer."""
    define(app := engine.app)
    samples, seconds = _SAMPLES // 3, {_EARLY: [], many_rounds: []}
    runs = [(n, app.dispatch("rounds", {"left": n + at})) for at in range(samples) for n in seconds]
    engine.work_until_idle()
    for rounds, run_id in runs:
        began = time.perf_counter()
        receipt = app.signal(run_id, "say")
        engine.work_until_idle()
        require(app.wait_for_reply(receipt, 0), 0)
        seconds[rounds].append(time.perf_counter() - began)
    few, many = (statistics.median(seconds[rounds]) * 1000 for rounds in (_EARLY, many_rounds))
    return {"few_ms": few, "many_ms": many}


def _after_a_pause(action: Callable[..., None], *arguments: object) -> float:
    time.sleep(random.uniform(0.03, 0.04))  # Let the runs reach their waits.
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


STUDIES = [
    Study(
        "turn",
        turn,
        1000,
        [
            Ratio("Signal to result in code, and to reply at turn 10: ms", "code_ms", "early_ms"),
            Ratio("The same, at turn {size:,}: ms", "code_ms", "late_ms"),
            Ratio("Signal to result with no worker, and to that reply: ms", "steps_ms", "late_ms"),
        ],
    ),
    Study("drain", drain, 1000, [Tenfold("Draining {0:,}, {1:,} queued messages: s", "seconds")]),
    Study(
        "start-over",
        resume,
        1000,
        [Ratio("A cold worker, after 10 and {size:,} start_overs: ms", "few_ms", "many_ms")],
    ),
]
