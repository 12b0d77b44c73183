"""Choosing a loopback port for a throwaway server."""

import random
import socket

# Below the range that the kernel gives to outgoing connections, one of which could otherwise
# take the port of a stopped server before its restart.
PORTS = range(15_000, 32_000)


def free_port() -> int:
    # A seeded global generator would give concurrent test runs the same ports.
    for port in random.SystemRandom().sample(PORTS, 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise RuntimeError("No free loopback port was found.")
