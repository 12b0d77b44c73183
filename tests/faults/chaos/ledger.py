"""What really happened, as told by the processes themselves, and kept outside the database.

It is a pipe, and not a file, so that it still works for a process whose files cannot grow.
"""

import json
import os
import threading
from collections import defaultdict
from multiprocessing.connection import Connection
from multiprocessing.context import BaseContext

MAX_TEXT = 600  # Even when escaped, a note is then one write that no other can split.


class Pen:
    """The end that the processes hold."""

    def __init__(self, pipe: Connection, context: BaseContext) -> None:
        self._pipe = pipe
        self.steps = context.RawValue("q")
        """How many different steps have had their handler called."""

    def note(self, kind: str, *facts: object) -> None:
        os.write(self._pipe.fileno(), json.dumps([kind, *facts]).encode() + b"\n")

    def complain(self, text: str) -> None:
        self.note("complaint", text[-MAX_TEXT:])


class Ledger:
    def __init__(self, context: BaseContext) -> None:
        self._source, self._sink = context.Pipe(duplex=False)
        self.pen = Pen(self._sink, context)
        self.notes: defaultdict[str, list[list]] = defaultdict(list)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def steps(self) -> int:
        return self.pen.steps.value

    def close(self) -> None:
        """Return once every note has been read."""
        self._sink.close()
        self._reader.join()
        self._source.close()

    def _read(self) -> None:
        keys = set()
        with os.fdopen(self._source.fileno(), closefd=False) as lines:
            for line in lines:
                kind, *facts = json.loads(line)
                self.notes[kind].append(facts)
                if kind == "call":
                    keys.add(facts[1])
                    self.pen.steps.value = len(keys)
