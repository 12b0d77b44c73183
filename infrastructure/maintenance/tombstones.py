"""Removing runs, and leaving in their place a tombstone with what they had spent."""

from collections import Counter, defaultdict
from uuid import uuid4

from ...domain.commands import settings
from ...domain.commands.settings import Setting
from ...domain.events.settings import RunsPurged
from ...domain.model import Event
from ...domain.values import ids
from ..database.writes import Row
from ..event_log import mapper
from ..statistics import counting
from ..statistics.tallies import Tallies, storable
from ..store import Store
from .reading import read
from .replays import Replay


class Removal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sections: defaultdict[str, list[Row]] = defaultdict(list)
        self._tallies = Tallies()
        self._spent = Counter[tuple[str, int]]()
        self._ceilings: dict[str, int] = {}

    def add(self, replay: Replay) -> None:
        run, sections = replay.run, self._sections
        origin = run.progress.origin
        sections["streams"].append({"id": run.id, "version": run.version})
        if origin.idempotency_key is not None:
            sections["stray_keys"].append({"key": origin.idempotency_key, "run_id": run.id})
        for tag, value in origin.tags.items():
            sections["stray_tags"].append({"tag": tag, "value": value, "run_id": run.id})
        self._tallies.update(replay.tallies)
        for meter, minute, amounts in replay.meter_shares():
            self._spent[meter, minute] += amounts.spent
        self._ceilings |= replay.ceilings()

    def commit(self) -> bool:
        """All or nothing. False if one of the runs has changed since it was replayed."""
        store, database, sections = self._store, self._store.database, self._sections
        # The tallies never read a tombstone, so they must have had the events that it sums up.
        counting.catch_up(store)
        run_ids = {row["id"] for row in sections["streams"]}
        sections["stray_watches"] = [
            {"run_id": run_id, "watcher_id": watcher_id}
            for run_id, watcher_id in read(database, "idle_watches")
            if watcher_id in run_ids
        ]
        row = mapper.to_row(tombstone := self._tombstone(sorted(run_ids)))
        sections["tombstone"] = [row._replace(state=database.cipher.seal(row.state))._asdict()]
        is_done = database.patiently(lambda: database.maintain("purge", sections))
        # After a lost connection, it may be the first try that has removed them.
        return is_done or store.latest(tombstone.originator_id, RunsPurged) is not None

    def _tombstone(self, run_ids: list[str]) -> Event:
        stream = Setting(ids.stream_id("purge", uuid4().hex), None, self._store.clock.now())
        return settings.leave_tombstone(
            stream,
            run_ids=run_ids,
            tallies=[(*tally, amount) for tally, amount in storable(self._tallies).items()],
            spent=[(*key, amount) for key, amount in self._spent.items() if amount],
            ceilings=self._ceilings,
        )
