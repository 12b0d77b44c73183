"""`reins serve`."""

import gc
import signal
import sys
from typing import Annotated

import typer

from ....application.reins import runtime_of
from ....domain.errors import ReinsError, needs_extra
from ....workers.chores.tallying import tallying
from .. import terminal
from ..databases import Db, connect
from ..loading import OptionalTarget, load_app


def serve(
    target: OptionalTarget = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but a loopback address needs a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = 8000,
    token: Annotated[
        str | None,
        typer.Option(envvar="REINS_TOKEN", metavar="TEXT", help="Allows every request."),
    ] = None,
    read_token: Annotated[
        str | None,
        typer.Option(envvar="REINS_READ_TOKEN", metavar="TEXT", help="Allows only queries."),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name that clients reach it by; may be repeated."),
    ] = None,
    db: Db = None,
) -> None:
    """Serve the dashboard, the HTTP API and the metrics.

    It runs no handler. With MODULE:APP it has that app's database, key, default limits and
    workflows.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        from ...web.server import Server
    except ModuleNotFoundError as error:
        raise ReinsError(needs_extra("reins serve", "web", error.name)) from None
    with load_app(target, db) if target else connect(db, may_create=True) as app:
        server = Server(app, host, port, token, read_token, allow_host or ())
        terminal.say(f"Serving {runtime_of(app).database.location} at {server.url}")
        gc.freeze()  # Or each full collection would go through every module, while a page waits.
        with tallying(runtime_of(app).store):
            server.run([server.listener])
