"""The runs above and beneath one run. Only so many are read, however many there are."""

from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from ....application.runtime import Runtime
from ....domain.errors import RunNotFoundError
from ....domain.status import RunSummary, Status
from ....domain.values import ids
from ....infrastructure.event_log.run_repository import not_found
from ....infrastructure.projections import run_list
from ....infrastructure.statistics import figures

_MAX_ANCESTORS = 6
_MAX_CHILDREN = 12
_MAX_DESCENDANTS = 40


@dataclass
class Branch:
    run_id: str
    counts: Counter[Status] = field(default_factory=Counter)
    """Of all its children."""
    children: list[tuple[RunSummary, "Branch"]] = field(default_factory=list)


def summary_of(runtime: Runtime, run_id: str) -> RunSummary:
    chosen = run_list.Filter({"id": ids.run_id(run_id)})
    for summary in run_list.newest_first(runtime.database, chosen, 1):
        return summary
    raise not_found(run_id)


def summaries(runtime: Runtime, run_ids: Iterable[str]) -> list[RunSummary]:
    """Of those that have not been purged meanwhile."""
    chosen = (run_list.Filter({"id": run_id}) for run_id in run_ids)
    return [found for each in chosen for found in run_list.newest_first(runtime.database, each, 1)]


def ancestors(runtime: Runtime, parent_id: str | None) -> list[RunSummary]:
    """The nearest last."""
    found: list[RunSummary] = []
    with suppress(RunNotFoundError):  # An imported run's parent may be in another database.
        while parent_id and len(found) < _MAX_ANCESTORS:
            found.insert(0, summary_of(runtime, parent_id))
            parent_id = found[0].parent_id
    return found


def descendants(runtime: Runtime, run_id: str) -> Branch:
    database, room = runtime.database, _MAX_DESCENDANTS
    waiting = deque([root := Branch(run_id)])
    while waiting:
        branch = waiting.popleft()
        branch.counts = figures.children(database, branch.run_id)
        chosen = run_list.Filter({"parent_id": branch.run_id})
        most = min(branch.counts.total(), _MAX_CHILDREN, room)
        for child in reversed(list(run_list.newest_first(database, chosen, most))):
            waiting.append(beneath := Branch(child.id))
            branch.children.append((child, beneath))
            room -= 1
    return root
