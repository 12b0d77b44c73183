"""A PostgreSQL server with a synchronous standby, which can take its place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .postgres_server import PostgresServer, throwaway_postgres
from .sql import execute
from .waiting import eventually

SETTINGS = {
    "synchronous_standby_names": "*",
    "wal_retrieve_retry_interval": "100ms",
    "wal_keep_size": "256MB",
    "wal_keep_segments": "16",  # The same, as PostgreSQL 12 names it.
}


class Pair:
    def __init__(self, primary: PostgresServer, standby: PostgresServer) -> None:
        self.primary, self.standby = primary, standby

    def restart_primary(self) -> None:
        self.primary.crash()
        self.primary.start()

    def fail_over(self) -> None:
        """Crash the primary and promote the standby. Commits wait until that has one in turn."""
        self.await_standby()
        self.primary.crash()
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary
        self.standby.follow(self.primary)

    def await_standby(self) -> None:
        """A restarted primary shows commits that its standby has yet to get."""
        ((written,),) = execute(self.primary.url, "SELECT pg_current_wal_flush_lsn()")
        caught_up = (
            "SELECT 1 FROM pg_stat_replication "
            f"WHERE sync_state = 'sync' AND flush_lsn >= '{written}'"
        )
        eventually(lambda: execute(self.primary.url, caught_up), 60, message="the standby")


@contextmanager
def replicated_postgres(binaries: Path) -> Iterator[Pair]:
    with throwaway_postgres(binaries) as primary, throwaway_postgres(binaries) as standby:
        for (name,) in execute(primary.url, "SELECT name FROM pg_settings"):
            if name in SETTINGS:
                execute(primary.url, f"ALTER SYSTEM SET {name} = '{SETTINGS[name]}'")
        execute(primary.url, "SELECT pg_reload_conf()")
        standby.crash()
        standby.follow(primary)
        pair = Pair(primary, standby)
        pair.await_standby()
        yield pair
