"""`reins workflow debug`."""

import bdb
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from types import FrameType, TracebackType
from typing import Annotated

import typer

from ....application.registry.handlers import Handler
from ....application.reins import runtime_of
from ....domain.errors import ReinsError
from ....domain.values.plain_json import plain_json
from ....workers.handlers.invocations import Arguments
from ....workers.offline import debug_call
from .. import terminal
from ..databases import Db
from ..loading import Target
from ..options import AsJson
from ..read_only import load_for_reading
from ..views.status_view import preview
from .histories import At, RunOrFile, history_of


def debug(
    source: RunOrFile,
    target: Target,
    at: At = None,
    item: Annotated[
        int | None, typer.Option(min=0, metavar="INDEX", help="Which item or branch, from 0.")
    ] = None,
    use_pdb: Annotated[
        bool, typer.Option("--pdb", help="Stop in pdb at its first line, and if it raises.")
    ] = False,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Call a step's handler here, with the input that it had. Nothing is recorded."""
    with (
        redirect_stdout(sys.stderr if as_json else sys.stdout),
        load_for_reading(target, db) as app,
    ):
        prepared = debug_call.prepare(runtime_of(app), history_of(app, source).up_to(at), item)
        terminal.note(f"Calling {prepared}.")
        try:
            result = prepared.perform(partial(_watch, use_pdb=use_pdb))
        except bdb.BdbQuit:
            return
        except Exception as error:
            traceback.print_exception(error.with_traceback(_users_frames(error)))
            if use_pdb and error.__traceback__:
                import pdb  # noqa: T100 (late, since few commands need it)

                pdb.post_mortem(error.__traceback__)
            raise ReinsError(f"The attempt failed: {type(error).__name__}: {error}") from error
    terminal.as_json(plain_json(result))


@contextmanager
def _watch(handler: Handler, arguments: Arguments, *, use_pdb: bool) -> Iterator[None]:
    positional = {f"argument {at}": value for at, value in enumerate(arguments[0], 1)}
    for label, value in (positional | arguments[1]).items():
        terminal.note(f"  {label} = {preview(plain_json(value), 200)}")
    if not use_pdb:
        yield
        return
    import pdb  # noqa: T100 (late, since few commands need it)

    debugger, code = pdb.Pdb(), getattr(inspect.unwrap(handler.function), "__code__", None)

    # `runcall` would stop in a decorator, and never reach the body of a coroutine.
    def stop_on_entry(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and (frame.f_code is code or (code is None and _is_users(frame))):
            sys.setprofile(None)
            debugger.set_trace(frame)

    sys.setprofile(stop_on_entry)
    try:
        yield
    finally:
        sys.setprofile(None)
        sys.settrace(None)


def _users_frames(error: BaseException) -> TracebackType | None:
    frames = error.__traceback__
    while frames and not _is_users(frames.tb_frame):
        frames = frames.tb_next
    return frames


def _is_users(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package not in ("reins", "asyncio", "contextlib")
