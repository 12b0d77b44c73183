"""Loading a round's runs, of which one may be too large for the server's timeout."""

from ...domain.errors import DatabaseError
from ...infrastructure.database.cut_short import CutShortError
from ...infrastructure.event_log.run_repository import Tracked
from ...infrastructure.store import Store


def load(store: Store, known: dict[str, Tracked | None]) -> dict[str, Tracked | DatabaseError]:
    try:
        return store.runs.get_many(known)
    except CutShortError as error:
        store.database.fetch("takes_writes")  # If not, this is an outage.
        if len(known) == 1:
            return dict.fromkeys(known, error)
    found: dict[str, Tracked | DatabaseError] = {}
    for run_id, held in known.items():
        found |= load(store, {run_id: held})
    return found
