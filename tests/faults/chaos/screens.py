"""Readers who follow some of the runs through the faults, and obey resets."""

import threading
import time
from contextlib import suppress

from reins import DatabaseUnavailableError, Reins

from .ledger import Pen

_AT_ONCE = 4
_free = threading.Semaphore(_AT_ONCE)


def watch(app: Reins, pen: Pen, run_id: str) -> None:
    """Unless enough are being watched. A reader that is killed notes nothing."""
    if _free.acquire(blocking=False):
        threading.Thread(target=_follow, args=(app, pen, run_id), daemon=True).start()


def _follow(app: Reins, pen: Pen, run_id: str) -> None:
    shown, after = [], 0
    while True:
        with suppress(DatabaseUnavailableError):
            for chunk in app.stream(run_id, after):
                after = chunk.position
                if chunk.kind == "data":
                    shown.append(chunk)
                elif chunk.kind == "reset":
                    shown = [each for each in shown if each.key != chunk.key]
            break
        time.sleep(0.05)
    pen.note("screen", run_id, "".join(chunk.value for chunk in shown))
    _free.release()
