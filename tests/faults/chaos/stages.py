"""Four ways to deploy, each with the faults that can befall it and how often they are chosen."""

import base64
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from reins import Reins
from support.databases import slow_the_flush
from support.pgbouncer import find_pgbouncer, throwaway_pgbouncer
from support.postgres_binaries import find_postgres_binaries
from support.postgres_server import throwaway_postgres
from support.proxy import Proxy
from support.replication import replicated_postgres
from support.sql import execute

from .crew import Crew
from .faults import SILENCE_SECONDS, Faults

STEPS_WHILE_FROZEN = 50
# Now and then a commit that has its positions is overtaken, as when its process loses the CPU.
LAGGARDS = """
CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON reins_events INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.notification_id % 150 = 0) EXECUTE FUNCTION linger()
"""

Menu = dict[str, tuple[int, Callable[[], bool]]]


class Stage(NamedTuple):
    url: str
    """For the crew."""
    safe_url: str
    """For the checks, by a road that has no faults."""
    menu: Callable[[Crew, Faults], Menu]
    clients: int = 2
    keys: list[str] | None = None
    """If it is encrypted, every process has both."""


@contextmanager
def sqlite() -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="reins-chaos-") as folder:
        path = Path(folder) / "reins.db"

        def menu(crew: Crew, faults: Faults) -> Menu:
            return _of_processes(crew, faults) | {
                "worker frozen": (10, faults.freeze),
                "file cannot grow": (15, lambda: faults.fill_disk(path)),
                "key rotated": (2, _done(crew.rekey)),
            }

        yield Stage(f"sqlite:///{path}", f"sqlite:///{path}", menu, keys=_two_keys())


@contextmanager
def postgres() -> Iterator[Stage]:
    with (
        replicated_postgres(find_postgres_binaries()) as pair,
        Proxy(pair.standby.port) as first,
        Proxy(pair.primary.port) as second,
    ):
        with Reins(pair.primary.url) as app:
            app.find_run("any")  # This makes the tables.
        execute(pair.primary.url, LAGGARDS)
        proxies = {pair.standby: first, pair.primary: second}

        def menu(crew: Crew, faults: Faults) -> Menu:
            return _of_a_server(crew, faults, lambda: proxies[pair.primary]) | {
                "server crashed": (3, _done(pair.restart_primary)),
                "failover": (2, _done(pair.fail_over)),
            }

        yield Stage(_url(first.port, second.port), _url(pair.standby.port, pair.primary.port), menu)


@contextmanager
def crowd() -> Iterator[Stage]:
    """The same, with many clients and a slow flush, so that commits overlap all the time."""
    with postgres() as stage:
        slow_the_flush(stage.safe_url + "&target_session_attrs=read-write")
        yield stage._replace(clients=16)


@contextmanager
def pgbouncer() -> Iterator[Stage]:
    with (
        throwaway_postgres(find_postgres_binaries()) as server,
        throwaway_pgbouncer(find_pgbouncer(), server.port) as bouncer,
        Proxy(bouncer.port) as proxy,
    ):

        def menu(crew: Crew, faults: Faults) -> Menu:
            return _of_a_server(crew, faults, lambda: proxy) | {
                "server crashed": (3, _done(server.crash, server.start)),
                "PgBouncer killed": (6, _done(bouncer.kill, bouncer.start)),
                "key rotated": (2, _done(crew.rekey)),
            }

        yield Stage(_url(proxy.port), server.url, menu, keys=_two_keys())


def _of_processes(crew: Crew, faults: Faults) -> Menu:
    return {
        "worker killed": (25, lambda: faults.kill(crew.workers)),
        "client killed": (8, lambda: faults.kill(crew.clients)),
        "reader killed": (2, lambda: faults.kill(crew.readers)),
        "fork": (8, faults.fork),
    }


def _of_a_server(crew: Crew, faults: Faults, proxy: Callable[[], Proxy]) -> Menu:
    return _of_processes(crew, faults) | {
        "worker frozen": (15, lambda: faults.freeze(STEPS_WHILE_FROZEN)),
        "clock skewed": (6, faults.skew_clock),
        "connections cut": (10, lambda: faults.cut(proxy())),
        "connection stalled": (8, lambda: faults.stall(proxy())),
        "cut after a commit": (15, lambda: faults.cut_after_commit(proxy())),
        "stalled after a commit": (6, lambda: faults.stall_after_commit(proxy())),
    }


def _done(*actions: Callable[[], None]) -> Callable[[], bool]:
    def strike() -> bool:
        for action in actions:
            action()
        return True

    return strike


def _two_keys() -> list[str]:
    return [base64.b64encode(os.urandom(32)).decode() for _ in range(2)]


def _url(*ports: int) -> str:
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://postgres@{hosts}/postgres?connect_timeout={SILENCE_SECONDS}"
