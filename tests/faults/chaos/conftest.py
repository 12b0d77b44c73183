import os

import pytest

from support.pgbouncer import NO_PGBOUNCER, find_pgbouncer


@pytest.fixture(scope="session")
def pgbouncer_program():
    if program := find_pgbouncer():
        return program
    if os.environ.get("REINS_TEST_REQUIRE_POSTGRES"):
        pytest.fail(f"{NO_PGBOUNCER}, and this run allows no skip.", pytrace=False)
    pytest.skip(NO_PGBOUNCER)
