"""Which workers are alive, and what each can run."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from ...domain.scheduling.due_work import LEASE, Capabilities
from ..database.base import Database

_ADAPTER = TypeAdapter(Capabilities)


def renew(
    database: Database, capabilities: Capabilities, run_ids: Sequence[str], seconds: float
) -> None:
    worker, until = capabilities.worker, database.clock.seconds() + seconds
    database.renew(
        worker, _ADAPTER.dump_json(capabilities).decode(), LEASE + worker, run_ids, until
    )


def live_workers(database: Database) -> list[Capabilities]:
    rows = database.fetch("live_workers", now=database.clock.seconds())
    return [_ADAPTER.validate_json(capabilities) for _, capabilities in rows]
