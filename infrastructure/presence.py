"""Which workers are alive, and what each can run."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from ..domain.abilities import Abilities
from ..domain.demands import LEASE
from .database import Database

_ADAPTER = TypeAdapter(Abilities)


def renew(database: Database, abilities: Abilities, run_ids: Sequence[str], seconds: float) -> None:
    worker, until = abilities.worker, database.clock.seconds() + seconds
    database.renew(worker, _ADAPTER.dump_json(abilities).decode(), LEASE + worker, run_ids, until)


def live_workers(database: Database) -> list[Abilities]:
    rows = database.fetch("live_workers", now=database.clock.seconds())
    return [_ADAPTER.validate_json(abilities) for _, abilities in rows]
