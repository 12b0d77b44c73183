"""What Reins adds to a call of an instant model through `openai`, beside three commits.

A commit is timed as an empty step of a lone run, which makes exactly one. The three kinds of work
take turns, so that a busy moment falls on them alike.
"""

import json
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from reins import usd

from ..study import Ratio, Study
from ..task import Metrics, require

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

_CALLS_A_TURN = 50
_COST = 180
_REPLY = json.dumps(
    {
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "Yes. " * 50}}],
        "usage": {"prompt_tokens": 800, "completion_tokens": 100, "total_tokens": 900},
    }
)


def _asker(client_kind: Any) -> Callable[[], None]:
    import httpx2
    import openai

    def instant(request: httpx2.Request) -> httpx2.Response:
        return httpx2.Response(200, headers={"content-type": "application/json"}, text=_REPLY)

    client = client_kind(transport=httpx2.MockTransport(instant))
    sdk = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="-", http_client=client)
    messages: Any = [{"role": "user", "content": "Why? " * 600}]

    def ask() -> None:
        sdk.chat.completions.create(model="gpt-4o-mini", messages=messages)

    return ask


def model_calls(engine: "ReinsEngine", calls: int) -> Metrics:
    import httpx2

    from reins.integrations.llm import MeteredClient

    app, ask_plainly, ask_metered = engine.app, _asker(httpx2.Client), _asker(MeteredClient)
    began: list[float] = []

    def timed(action: Callable[[], None]) -> Callable[[], None]:
        def handler() -> None:
            began.append(time.perf_counter())
            action()

        return handler

    def chain(name: str, action: Callable[[], None]) -> Callable[[], str]:
        step = app.step(name=name)(timed(action))
        workflow = app.workflow(name).max_cost_units(usd(1))
        for _ in range(_CALLS_A_TURN):
            workflow = workflow.then(step)

        def work() -> str:
            run_id = workflow.dispatch()
            engine.work_until_idle()
            return run_id

        return work

    kinds: dict[str, Callable[[], Any]] = {
        "plain": lambda: [timed(ask_plainly)() for _ in range(_CALLS_A_TURN)],
        "empty": chain("empty", lambda: None),
        "metered": chain("metered", ask_metered),
    }
    gaps: dict[str, list[float]] = {kind: [] for kind in kinds}
    for _ in range(max(calls // _CALLS_A_TURN, 1)):
        for kind, work in kinds.items():
            began.clear()
            run_id = work()
            gaps[kind] += [later - earlier for earlier, later in pairwise(began)]
    require(app.workflow_status(run_id).budget["cost_units"], _CALLS_A_TURN * (_COST + 1))
    ms = {kind: statistics.median(each) * 1000 for kind, each in gaps.items()}
    return {"three_commits_ms": 3 * ms["empty"], "added_ms": ms["metered"] - ms["plain"]}


STUDIES = [
    Study(
        "model-calls",
        model_calls,
        1000,
        [Ratio("Three commits, added to a metered model call: ms", "three_commits_ms", "added_ms")],
    )
]
