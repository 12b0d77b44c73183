"""An engine's worker, in a process of its own."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from . import engines
from .trial import Trial


@contextmanager
def worker_process(trial: Trial) -> Iterator[int]:
    """Run a worker for the length of the block, and yield its process id."""
    command = [sys.executable, "-m", __name__, trial.to_json()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            if process.stdout.readline() != b"ready\n":
                raise RuntimeError("The worker did not start.")
            yield process.pid
        finally:
            process.kill()


if __name__ == "__main__":
    engine = engines.load(Trial.from_json(sys.argv[1]))
    engine.serve()
    print("ready", flush=True)
    sys.stdin.read()  # Ends with the client, however that ends.
    os._exit(0)
