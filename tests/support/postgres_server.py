"""A throwaway PostgreSQL server, run from the local binaries."""

import os
import pwd
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .ports import free_port

SETTINGS = {
    "listen_addresses": "'127.0.0.1'",
    "unix_socket_directories": "''",
    "max_connections": "300",
}
NOT_DURABLE = {
    "fsync": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "shared_buffers": "16MB",  # Dropping a table goes through all of them.
}
START_ATTEMPTS = 3

# `read` also returns when the owner dies, so even a killed test run leaves nothing behind.
JANITOR = 'read -r _; "$1/pg_ctl" stop --pgdata "$2/data" --mode immediate; rm -rf "$2"'


class PostgresServer:
    """A server on a loopback port, which it keeps across restarts."""

    def __init__(self, binaries: Path, folder: Path) -> None:
        self._binaries = binaries
        self._folder = folder
        self.port = free_port()

    @property
    def url(self) -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def start(self) -> None:
        """Return once the server accepts connections."""
        self._run("pg_ctl", "start", "--wait", "--log=server.log", f"--options=-p {self.port}")

    def stop(self) -> None:
        """Disconnect every client and shut down cleanly."""
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def crash(self) -> None:
        """Quit without a checkpoint, so that the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def restart(self) -> None:
        self.stop()
        self.start()

    def follow(self, primary: "PostgresServer") -> None:
        """Throw away this stopped server's data, and start it as a standby of the other."""
        shutil.rmtree(self._folder / "data")
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self._run("pg_basebackup", f"--dbname={primary.url}", *options)
        self.start()

    def promote(self) -> None:
        self._run("pg_ctl", "promote", "--wait")

    def log(self) -> str:
        path = self._folder / "server.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def create(self, settings: dict[str, str]) -> None:
        """Make an empty cluster and start it."""
        self._run(
            "initdb", "--username=postgres", "--auth=trust", "-E", "UTF8", "--locale=C", "--no-sync"
        )
        with (self._folder / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{name} = {value}\n" for name, value in settings.items())
        for attempts_left in reversed(range(START_ATTEMPTS)):
            try:
                self.start()
            except RuntimeError:
                if not attempts_left:
                    raise
                self.port = free_port()  # Another process can take a port after it was probed.
            else:
                return

    def _run(self, program: str, *arguments: str) -> None:
        done = subprocess.run(
            [self._binaries / program, *arguments, f"--pgdata={self._folder / 'data'}"],
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
            **unprivileged(),
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stderr}{self.log()[-2000:]}")


@contextmanager
def throwaway_postgres(binaries: Path, *, durable: bool = True) -> Iterator[PostgresServer]:
    """Run an empty server for the length of the block, then remove it."""
    folder = server_folder()
    janitor = subprocess.Popen(
        ["sh", "-c", JANITOR, "janitor", binaries, folder],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        **unprivileged(),
    )
    try:
        server = PostgresServer(binaries, folder)
        server.create(SETTINGS if durable else SETTINGS | NOT_DURABLE)
        yield server
    finally:
        # A line, and not just the end of input: a forked child may still hold the pipe open.
        janitor.communicate(b"\n")


def unprivileged() -> dict[str, Any]:
    """Subprocess options that give up root, as which PostgreSQL refuses to run."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def server_folder() -> Path:
    owner = unprivileged()
    parent = Path(tempfile.gettempdir())
    if owner and not all(path.stat().st_mode & stat.S_IXOTH for path in (parent, *parent.parents)):
        parent = Path("/tmp")  # The server's user could not enter root's private TMPDIR.
    folder = Path(tempfile.mkdtemp(prefix="reins-postgres-", dir=parent))
    if owner:
        shutil.chown(folder, owner["user"], owner["group"])
    return folder
