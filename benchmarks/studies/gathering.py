"""A workflow written as code that has many steps open at once."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from ..bystander import bystander, worst
from ..databases import stored_event_bytes
from ..study import Study, Tenfold
from ..task import Metrics, require

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine


def define(app: Any) -> Any:
    @app.step
    def double(number):
        return 2 * number

    @app.workflow("gathering").as_code
    async def gathering(run, state):
        steps = [run.step(double, number) for number in range(state["steps"])]
        return {"sum": sum(await asyncio.gather(*steps))}

    return gathering


def gather(engine: "ReinsEngine", steps: int) -> Metrics:
    workflow = define(engine.app)
    run_id, began = workflow.dispatch({"steps": steps}), time.perf_counter()
    engine.work_until_idle()
    seconds = time.perf_counter() - began
    require(engine.result(run_id, 0)["sum"], steps * (steps - 1))
    return {"seconds": seconds, "bytes": stored_event_bytes(engine.trial.url)}


def beside_gather(engine: "ReinsEngine", steps: int) -> Metrics:
    app, workflow = engine.app, define(engine.app)
    with bystander(engine, define) as timed:
        run_id = workflow.dispatch({"steps": steps})
        metrics = timed.beside(
            until=lambda: [*app.list_workflows(name="gathering", status="completed")]
        )
        require(engine.result(run_id, 0)["sum"], steps * (steps - 1))
        return metrics


STUDIES = [
    Study(
        "gather",
        gather,
        500,
        [
            Tenfold("Gather of {0:,}, {1:,} steps: s", "seconds"),
            Tenfold("Gather of {0:,}, {1:,} steps: bytes", "bytes"),
        ],
    ),
    Study("beside-gather", beside_gather, 5000, [worst("Gather of {size:,} steps")]),
]
