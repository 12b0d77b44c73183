"""`reins worker`."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, Literal

import typer
from pydantic import ByteSize, TypeAdapter, ValidationError

from ....application.reins import runtime_of
from ....infrastructure.logger import logger
from ....workers import stop_signals
from ....workers.supervisor import SupervisedWorker, supervise
from ....workers.worker import Worker
from .. import terminal
from ..databases import Db
from ..loading import Target, load_app

_COLLECTOR_THRESHOLD = 20_000


def _bytes(size: str) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError:
        raise typer.BadParameter(f"{size!r} is not a size, such as 512MiB or 2GB.") from None


def worker(
    target: Target,
    concurrency: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many handlers run at once.")
    ] = 32,
    processes: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Run N workers, and replace any that dies."),
    ] = None,
    lease_seconds: Annotated[
        float, typer.Option(metavar="S", help="How soon its work is taken over if it dies.")
    ] = 30,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Serve this queue; may be repeated. Default: all."),
    ] = None,
    grace_seconds: Annotated[
        float, typer.Option(min=0, metavar="S", help="How long handlers get after SIGTERM.")
    ] = 25,
    max_memory: Annotated[
        int | None,
        typer.Option(parser=_bytes, metavar="SIZE", help="Start nothing above this, as in 512MiB."),
    ] = None,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        typer.Option(case_sensitive=False, help="Unless the app sets up logging itself."),
    ] = "info",
    db: Db = None,
) -> None:
    """Run an app's handlers until SIGTERM or Ctrl-C."""
    options: dict[str, Any] = {
        "concurrency": concurrency,
        "lease_seconds": lease_seconds,
        "queues": queue or None,
    }
    options |= {"grace_seconds": grace_seconds, "max_memory": max_memory}
    if processes is None:
        _work(target, db, log_level, partial(Worker, **options))
        return
    make = partial(SupervisedWorker, **options)
    with _prepared(target, db, log_level, make):
        pass  # A mistake is reported once, here, and not by every process for ever.
    supervise(partial(_work, target, db, log_level, make), processes)


def relax_garbage_collector() -> None:
    """Only for a process that is a worker and nothing else.

    By default Python looks for cycles after every 700 new objects, finds none among runs that are
    still at work, and takes a tenth of a busy worker's time.
    """
    if 0 < gc.get_threshold()[0] < _COLLECTOR_THRESHOLD:
        gc.set_threshold(_COLLECTOR_THRESHOLD)


def _work(target: str, db: str | None, log_level: str, make: Callable[..., Worker]) -> None:
    with _prepared(target, db, log_level, make) as (chosen, location):
        logger.info("Working for %s on %s, as process %d", target, location, os.getpid())
        relax_garbage_collector()
        chosen.run()
        logger.info("Stopped")


@contextmanager
def _prepared(
    target: str, db: str | None, log_level: str, make: Callable[..., Worker]
) -> Iterator[tuple[Worker, str]]:
    # Until the worker takes the signal over, there is nothing to drain.
    exiting = stop_signals.handling([signal.SIGTERM], lambda *_: sys.exit(0))
    with exiting, load_app(target, db) as app:
        handler = logging.StreamHandler()
        handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)-7s %(message)s"))
        logging.basicConfig(level=log_level.upper(), handlers=[handler])
        chosen = make(app)
        (database := runtime_of(app).database).check()
        yield chosen, database.location


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Further lines are indented, so that none can pass for a record of its own."""
        return "\n    ".join(map(terminal.safe, super().format(record).split("\n")))
