"""Reading a ledger of many charges: one organisation's month, and a page of its charges.

Running the handlers would take most of an hour. So one run is real, and the log is filled with
copies of its events for other users and times. The ledger is then made from those as from any.
"""

import random
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any

from reins.application.reins import runtime_of
from reins.domain.values import ids
from reins.infrastructure.database.writes import Stored, Write
from reins.infrastructure.event_log import mapper

from ..databases import analyse
from ..study import Figure, Study
from ..task import Metrics, require

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

ORGANISATIONS, USERS_EACH = 10, 100
MODELS = ("small", "medium", "small", "large", "small")
CHARGES_PER_RUN = 2 * len(MODELS)
MONTH = {"since": datetime(2026, 3, 1, tzinfo=UTC), "until": datetime(2026, 4, 1, tzinfo=UTC)}

_RUNS_AT_ONCE = 500


def _real_run(engine: "ReinsEngine") -> list[Any]:
    app = engine.app

    @app.step
    def answer(state, ctx):
        turn = state.get("turn", 0)
        with ctx.spend(up_to=100, labels={"model": MODELS[turn]}) as hold:
            hold.settle(40, quantities={"input_tokens": 812, "output_tokens": 96})
        return {"turn": turn + 1}

    chat = app.workflow("chat")
    for _ in MODELS:
        chat = chat.then(answer)
    run_id = chat.dispatch()
    engine.work_until_idle()
    return app.history(run_id)


def _fill_log(engine: "ReinsEngine", runs: int) -> None:
    events, chance = _real_run(engine), random.Random(0)
    fields = [mapper.fields_of(event) for event in events]
    gap = (MONTH["until"] - MONTH["since"] - timedelta(minutes=1)) / runs
    for first in range(0, runs, _RUNS_AT_ONCE):
        write = Write()
        for number in range(first, min(first + _RUNS_AT_ONCE, runs)):
            began, organisation = MONTH["since"] + number * gap, f"org:{number % ORGANISATIONS}"
            run_id = ids.new_run_id(began, chance.getrandbits(62))
            stack = [organisation, f"{organisation}:user:{chance.randrange(USERS_EACH)}"]
            fields[0] |= {"routing": {"charge_to": stack}}
            write.expect(run_id, 0)
            for event, own in zip(events, fields, strict=True):
                body = mapper.body(began + timedelta(seconds=event.version), own)
                write.events.append(Stored(run_id, event.version, event.TOPIC, body))
        require(runtime_of(engine.app).store.writer.commit(write), None)


def _timed(action: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return action(), time.perf_counter() - began


def ledger(engine: "ReinsEngine", charges: int) -> Metrics:
    app, runs = engine.app, max(charges // CHARGES_PER_RUN, ORGANISATIONS)
    _fill_log(engine, runs)
    _, following = _timed(engine.catch_up)
    analyse(engine.trial.url)
    own = MONTH | {"shared_budget": "org:0"}
    rows, month = _timed(lambda: app.usage(by=["label:model", "day"], **own))
    require(sum(row.cost_units for row in rows), -(-runs // ORGANISATIONS) * len(MODELS) * 41)
    own["since"] += timedelta(days=10, minutes=7)
    _, page = _timed(lambda: list(islice(app.charges(**own), 100)))
    return {"month_ms": month * 1000, "page_ms": page * 1000, "per_second": charges / following}


STUDIES = [
    Study(
        "ledger",
        ledger,
        1_000_000,
        [
            Figure("An organisation's month by model and day, of {size:,} charges: ms", "month_ms"),
            Figure("A page of its charges: ms", "page_ms"),
            Figure("Charges entered in the ledger a second", "per_second"),
        ],
        first_round_only=True,
    )
]
