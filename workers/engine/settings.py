"""A worker's settings."""

import os
import secrets
import socket
from dataclasses import dataclass


def new_worker_id() -> str:
    # A restarted container has its predecessor's host name and pid, but must not have its leases.
    return f"{socket.gethostname()[:24]}-{os.getpid()}-{secrets.token_hex(3)}"


@dataclass(frozen=True, slots=True)
class Settings:
    concurrency: int
    lease_seconds: float
    grace_seconds: float
    queues: frozenset[str] | None
    max_memory: int | None
    id: str = ""
