"""The runs above and beneath one run. Only so many are read, however many there are."""

from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field

from ....application.app import Reins
from ....domain import ids
from ....domain.errors import RunNotFoundError
from ....domain.status import RunSummary, Status
from ....infrastructure import census, summaries
from ....infrastructure.runs import not_found

_MAX_ANCESTORS = 4
_MAX_CHILDREN = 12
_MAX_DESCENDANTS = 40


@dataclass
class Branch:
    run_id: str
    counts: Counter[Status] = field(default_factory=Counter)
    """Of all its children."""
    children: list[tuple[RunSummary, "Branch"]] = field(default_factory=list)


def summary_of(app: Reins, run_id: str) -> RunSummary:
    chosen = summaries.Filter({"id": ids.run_id(run_id)})
    for summary in summaries.newest_first(app._store.database, chosen, 1):
        return summary
    raise not_found(run_id)


def ancestors(app: Reins, parent_id: str | None) -> list[RunSummary]:
    """The nearest last."""
    found: list[RunSummary] = []
    with suppress(RunNotFoundError):  # An imported run's parent may be in another database.
        while parent_id and len(found) < _MAX_ANCESTORS:
            found.insert(0, summary_of(app, parent_id))
            parent_id = found[0].parent_id
    return found


def descendants(app: Reins, run_id: str) -> Branch:
    database, room = app._store.database, _MAX_DESCENDANTS
    waiting = deque([root := Branch(run_id)])
    while waiting:
        branch = waiting.popleft()
        branch.counts = census.children(database, branch.run_id)
        chosen = summaries.Filter({"parent_id": branch.run_id})
        most = min(branch.counts.total(), _MAX_CHILDREN, room)
        for child in reversed(list(summaries.newest_first(database, chosen, most))):
            waiting.append(beneath := Branch(child.id))
            branch.children.append((child, beneath))
            room -= 1
    return root
