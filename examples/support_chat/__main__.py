"""Start the site, and a worker that is replaced whenever it dies."""

import argparse
import subprocess
import sys
from contextlib import suppress

import uvicorn

from .agent import set_limits
from .site import site

parser = argparse.ArgumentParser("python -m examples.support_chat")
parser.add_argument("--port", type=int, default=8000)
port = parser.parse_args().port

set_limits()
command = [sys.executable, "-m", "reins.interfaces.cli", "worker", f"{__package__}.agent:app"]
with subprocess.Popen([*command, "--processes=1", "--lease-seconds=3"]) as worker:
    site.router.on_shutdown.append(worker.terminate)
    try:
        with suppress(KeyboardInterrupt):
            uvicorn.run(site, port=port, access_log=False, timeout_graceful_shutdown=1)
    finally:
        worker.terminate()
