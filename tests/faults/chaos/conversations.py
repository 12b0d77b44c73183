"""Sessions under real faults. Every client sends every message, in order and under one key."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from reins import Reins, ReinsError, SignalTimeoutError

from .ledger import Pen

NAMES = ("one_at_a_time", "talk")
_SESSIONS = 4


def add_workflows(app: Reins, attempts: int) -> None:
    @app.step(max_attempts=attempts, backoff=[0.01])
    def echo(number):
        time.sleep(random.uniform(0, 0.005))
        return number

    @app.workflow("one_at_a_time").version("1").as_code
    async def one_at_a_time(run, state):
        message = await run.receive("say")
        message.reply(await run.step(echo, message.payload))

    @app.workflow("talk").version("1").as_code
    async def talk(run, state):
        """It ends whenever there is a short pause, and so races with the next message."""
        with suppress(SignalTimeoutError):
            for _ in range(3):
                message = await run.receive("say", timeout=0.1)
                message.reply(await run.step(echo, message.payload))
            await run.start_over({})


def say(app: Reins, pen: Pen, job: int) -> None:
    session = app.session(NAMES[job % 2], f"session-{job % _SESSIONS}")
    receipt = app.signal(session, "say", job, f"message-{job}")
    pen.note("said", session.key, job, receipt.id, receipt.run_id)


def breaches(app: Reins, said: list[list]) -> Iterator[str]:
    taken = defaultdict(list)
    yield from _follow_the_log(app, taken)
    sent = defaultdict(list)
    for key, job, receipt_id, _ in sorted({*map(tuple, said)}):
        sent[key].append(job)  # Twice, if two clients were given different receipts.
        try:
            if (reply := app.wait_for_reply(receipt_id, 0)) != job:
                yield f"message {job} got the reply {reply}"
        except ReinsError as error:
            yield f"message {job} got {error!r}"
    for key in sent.keys() | taken.keys():
        if sent[key] != taken[key]:
            yield f"{key} was sent {sent[key]}, and took {taken[key]}"


def _follow_the_log(app: Reins, taken: dict[str, list[int]]) -> Iterator[str]:
    """Notes what each session took, and yields each time that one had two runs."""
    keys, holders = {}, {}
    for logged in app.events(types=["Dispatched", "Signaled", "Completed", "Failed"]):
        event, run_id = logged.event, logged.run_id
        if event.type == "Dispatched" and event.session:
            keys[run_id] = event.session
            if holders.setdefault(event.session, run_id) != run_id:
                yield f"{event.session} has both {holders[event.session]} and {run_id}"
        elif event.type == "Signaled" and run_id in keys:
            taken[keys[run_id]].append(event.payload)
        elif run_id in keys:
            holders.pop(keys[run_id], None)
