"""The `reins workflow stream` command."""

import json
from typing import Annotated

import typer

from ....application.queries.chunks import ChunkStream
from ....application.reins import runtime_of
from ....application.streams.cursor import Chunk, as_json
from ....domain.values.plain_json import plain_json
from ....domain.values.receipts import is_receipt
from .. import terminal
from ..databases import Db, connect, full_id


def stream(
    source: Annotated[
        str, typer.Argument(metavar="ID", help="A run's id or its ending, or a receipt's id.")
    ],
    after: Annotated[
        int, typer.Option(min=0, metavar="N", help="The position of the last chunk that you have.")
    ] = 0,
    is_json: Annotated[bool, typer.Option("--json", help="Print each chunk as a line.")] = False,
    db: Db = None,
) -> None:
    """Print what a run's handlers emit, as it comes, until the run ends or the reply is given."""
    with connect(db) as app:
        source = source if is_receipt(source) else full_id(app, source)
        chunks, text = ChunkStream(runtime_of(app), source, after), _Text()
        try:
            for batch in chunks.batches(chunks.begin()):
                for chunk in batch:
                    if is_json:
                        print(as_json(chunk))
                    else:
                        text.add(chunk)
                print(end="", flush=True)
        finally:
            text.end_line()


class _Text:
    """A task's text runs on. Any other value, and another task's text, begins a new line."""

    def __init__(self) -> None:
        self._open_line: str | None = None
        """The key of the task whose text has not ended its line."""

    def add(self, chunk: Chunk) -> None:
        is_text = chunk.kind == "data" and isinstance(chunk.value, str)
        if not is_text or chunk.key != self._open_line:
            self.end_line()
        if is_text and chunk.value:
            print("\n".join(map(terminal.safe, chunk.value.expandtabs().split("\n"))), end="")
            self._open_line = None if chunk.value.endswith("\n") else chunk.key
        elif chunk.kind == "reset":
            terminal.note(f"The attempt of {chunk.step!r} did not succeed. Discard its text.")
        elif chunk.kind == "waiting":
            terminal.note(chunk.value["message"])
        elif not is_text:
            print(json.dumps(plain_json(chunk.value)), flush=True)

    def end_line(self) -> None:
        if self._open_line:
            print(flush=True)
            self._open_line = None
