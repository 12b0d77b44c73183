"""The `reins events` commands."""

import sys
from typing import Annotated, Literal

import typer

from ....application.history import event_formats
from ....application.history.event_stream import EventStream
from ....application.reins import runtime_of
from .. import terminal
from ..databases import Db, connect
from ..options import AlwaysJson


def export(
    after: Annotated[
        int, typer.Option(min=0, metavar="N", help="The position of the last event that you have.")
    ] = 0,
    follow: Annotated[
        bool, typer.Option("--follow", help="Wait for more events, until stopped.")
    ] = False,
    form: Annotated[
        Literal["jsonl", "cloudevents", "cbor"], typer.Option("--format", help="How to write them.")
    ] = "jsonl",
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="TYPE", help="Only these. Repeatable.")
    ] = None,
    as_json: AlwaysJson = False,
    db: Db = None,
) -> None:
    """Write every run's events to standard output, in commit order."""
    if form == "cbor" and (as_json or terminal.is_watched()):
        raise typer.BadParameter("cbor is binary, for a file or a pipe.", param_hint="--format")
    encode, output = event_formats.ENCODERS[form], sys.stdout.buffer
    with connect(db) as app:
        for page in EventStream(runtime_of(app), after, types or None, follow).pages():
            output.writelines(map(encode, page))
            output.flush()


def schema(as_json: AlwaysJson = False, db: Db = None) -> None:
    """Print the JSON Schema of exported events."""
    terminal.as_json(event_formats.schema())
