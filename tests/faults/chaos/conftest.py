import os

import pytest

from support.pgbouncer import NO_PGBOUNCER, find_pgbouncer
from support.postgres_server import throwaway_postgres


@pytest.fixture(scope="session")
def loopback_postgres(postgres_binaries):
    """A given server may want TLS or be far away, and these tests stand between it and Reins."""
    with throwaway_postgres(postgres_binaries, durable=False) as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer_program():
    if program := find_pgbouncer():
        return program
    if os.environ.get("REINS_TEST_REQUIRE_POSTGRES"):
        pytest.fail(f"{NO_PGBOUNCER}, and this run allows no skip.", pytrace=False)
    pytest.skip(NO_PGBOUNCER)
