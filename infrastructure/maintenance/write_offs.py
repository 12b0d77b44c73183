"""What damaged runs had spent. Their events cannot say, but the tables still do.

It is whatever the meters and the tallies hold beyond a replay of every other stream. Work that is
committed meanwhile adds to both sides alike.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from ...domain.budgets import meters
from ...domain.budgets.budget import TREE_LIMITS
from ..database.writes import Row
from ..statistics.tallies import Tallies
from ..store import Store
from . import verifying
from .checks.findings import LOG
from .checks.streams import Streams
from .checks.totals import Totals
from .reading import Moment, read


@dataclass
class Sums:
    """What a tombstone keeps."""

    tallies: Tallies = field(default_factory=Tallies)
    spent: Counter[tuple[str, int]] = field(default_factory=Counter)
    ceilings: dict[str, int] = field(default_factory=dict)


def write_off(
    store: Store, run_ids: Collection[str], sums: Sums, sections: defaultdict[str, list[Row]]
) -> None:
    """Add these runs' share to the sums, and to the sections what frees their reservations."""

    def reckon(moment: Moment, totals: Totals) -> None:
        findings = Streams(moment, totals, left_out=run_ids).findings()
        damaged = {d.subject for found in findings for d in found.differences if d.table == LOG}
        # What is reserved may be theirs, so it stays until the last of them goes.
        are_others_at_work = any(read(moment, "unfinished", id=other) for other in damaged)
        # Two purges at once must not both take the same remainder.
        sections["position"].append({"corrections": moment.positions.corrections})
        sums.tallies.update(totals.surplus_tallies())
        for row in totals.meters():
            kind, owner = meters.kind_and_owner(name := row["meter"])
            if kind in TREE_LIMITS and owner in run_ids and row["stored_ceiling"] is not None:
                sums.ceilings[name] = row["stored_ceiling"]
            surplus = partial(_surplus, row)
            spent = 0 if row["has_lapsed"] else surplus("spent")
            if not are_others_at_work and (surplus("reserved") or surplus("held")):
                charged = 0 if row["has_lapsed"] else surplus("held")  # As any unsettled hold is.
                change = {
                    "spent": charged,
                    "reserved": -surplus("reserved"),
                    "held": -surplus("held"),
                }
                sections["amounts"].append(row | change)
                spent += charged
            sums.spent[name, int(moment.now) // 60 * 60 if kind == meters.SHARED else 0] += spent

    verifying.at_one_moment(store, reckon)


def _surplus(meter: Row, column: str) -> int:
    return max(int(meter[f"stored_{column}"] - meter[column]), 0)
