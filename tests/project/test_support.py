"""The throwaway PostgreSQL server keeps the promises that other tests rest on."""

import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from support.databases import scratch_database
from support.waiting import eventually

OWNER = """
import sys
from pathlib import Path
from support.postgres_server import throwaway_postgres

with throwaway_postgres(Path(sys.argv[1]), durable=False) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def test_scratch_databases_share_nothing(postgres_url, postgres_server_url):
    execute(postgres_url, "CREATE TABLE mine ()")
    with scratch_database(postgres_server_url) as other:
        assert execute(other, "SELECT to_regclass('mine')") is None


def test_a_crashed_server_recovers_its_commits_at_the_same_address(own_postgres):
    url = own_postgres.url
    execute(url, "CREATE TABLE kept AS SELECT 42 AS answer")

    own_postgres.crash()
    with pytest.raises(psycopg.OperationalError):
        execute(url, "SELECT 1")
    own_postgres.start()

    assert "automatic recovery" in own_postgres.log()
    assert execute(url, "SELECT answer FROM kept") == 42


def test_a_server_is_removed_even_when_its_owner_is_killed(postgres_binaries):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, postgres_binaries],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as owner:
        url = owner.stdout.readline().strip()
        data = Path(execute(url, "SHOW data_directory"))
        owner.kill()

    eventually(lambda: not data.parent.exists())
    with pytest.raises(psycopg.OperationalError):
        execute(url, "SELECT 1")
