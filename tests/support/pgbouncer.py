"""A throwaway PgBouncer in transaction mode, in front of a server on a loopback port."""

import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .ports import free_port
from .postgres_server import server_folder, unprivileged
from .waiting import eventually

NO_PGBOUNCER = "PgBouncer was not found"

# Fewer server connections than clients, so that they do change hands.
CONFIGURATION = """\
[databases]
* = host=127.0.0.1 port={server_port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 5
max_client_conn = 500
server_round_robin = 1
server_login_retry = 0.2
"""

# `read` also returns when the owner dies.
SUPERVISOR = '"$1" --quiet "$2" & read -r _; kill -9 $!; wait'


def find_pgbouncer() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class PgBouncer:
    def __init__(self, program: str, folder: Path, server_port: int) -> None:
        self.port = free_port()
        configuration = folder / "pgbouncer.ini"
        configuration.write_text(CONFIGURATION.format(server_port=server_port, port=self.port))
        self._command = ["sh", "-c", SUPERVISOR, "supervisor", program, configuration]
        self._supervisor: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._supervisor = subprocess.Popen(
            self._command, cwd="/", stdin=subprocess.PIPE, start_new_session=True, **unprivileged()
        )
        eventually(self._is_listening, 60, message="PgBouncer to listen")

    def kill(self) -> None:
        if self._supervisor:
            self._supervisor.communicate(b"\n")
        self._supervisor = None

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def throwaway_pgbouncer(program: str, server_port: int) -> Iterator[PgBouncer]:
    folder = server_folder()
    bouncer = PgBouncer(program, folder, server_port)
    try:
        bouncer.start()
        yield bouncer
    finally:
        bouncer.kill()
        shutil.rmtree(folder)
