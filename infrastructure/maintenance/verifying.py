"""Comparing every table with the log. All is read at one moment, so workers can carry on."""

from collections.abc import Callable
from contextlib import closing
from itertools import chain

from ..database.base import Scan
from ..store import Store
from .checks import chunks, mailboxes
from .checks.findings import Difference, Finding
from .checks.streams import Progress, Streams
from .checks.totals import Totals
from .reading import Moment


def verify(store: Store) -> list[Difference]:
    differences: list[Difference] = []
    examine(store, lambda finding: differences.extend(finding.differences))
    return differences


def examine(
    store: Store, report: Callable[[Finding], object], progress: Progress = lambda done, total: None
) -> None:
    """Report each finding as it is made."""

    def compare(moment: Moment, totals: Totals) -> None:
        streams = Streams(moment, totals).findings(progress)
        for finding in chain(streams, totals.findings(), mailboxes.findings(moment)):
            report(finding)
        for finding in () if store.database.is_behind else chunks.findings(moment):
            report(finding)

    at_one_moment(store, compare)


def at_one_moment(store: Store, action: Callable[[Moment, Totals], None]) -> None:
    def act(scan: Scan) -> None:
        with closing(Totals(moment := Moment(store.database, scan))) as totals:
            action(moment, totals)

    store.database.at_one_moment(act)
