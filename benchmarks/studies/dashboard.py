"""The dashboard's pages, with many runs and a budget for every twenty of them.

A figure that is slow to count is counted behind the page's back. So besides the time that a page
takes to answer, this measures how long a new server takes to have all of a page's figures.
"""

import gc
import statistics
import time
from typing import TYPE_CHECKING, Any

from reins import NonRetryableError

from ..databases import analyse
from ..study import Figure, Study
from ..task import Metrics, require

if TYPE_CHECKING:
    from ..engines.reins import ReinsEngine

RUNS_PER_BUDGET = 20
PAGES = (
    *("/", "/?window=30d", "/runs", "/runs?status=failed", "/runs?error_type=None"),
    *("/runs?shared_budget=user:1", "/runs?status=completed&status=waiting_for_signal"),
    *("/runs/{id}", "/runs/{id}/steps/1", "/runs?q={ending}", "/decisions", "/budgets"),
    *("/budgets?q=99", "/budgets/held_back", "/usage", "/usage?by=shared_budget", "/charges"),
)

_BULK = 5000
_SAMPLES = 9
_PAUSE_SECONDS = 0.2
_STILL_COUNTING = 'data-refresh-ms="200"'


def _fill(engine: "ReinsEngine", runs: int) -> str:
    """Each budget has a run that spent, and one that failed, is held back or waits for a decision.

    Of the other runs, half have ended and half wait for a signal.
    """
    app, budgets = engine.app, max(runs // RUNS_PER_BUDGET, 3)
    app.set_budget_template("user:*", 5, per="month")

    @app.step
    def pay():
        pass

    @app.step(cost_units=6)
    def pay_more():
        pass

    @app.step
    def refuse():
        raise NonRetryableError("The card was declined.")

    paid = app.workflow("paid").then(pay)
    troubled = (
        app.workflow("failing").then(refuse),
        app.workflow("held").then(pay).then(pay_more),
        app.workflow("deciding").max_cost_units(1).then(pay).wait_for_decision(),
    )
    for number in range(budgets):
        options = {"charge_to": f"user:{number}", "tenant": f"tenant:{number}"}
        run_id = paid.dispatch(**options)
        troubled[number % len(troubled)].dispatch(**options)
    engine.work_until_idle()
    each = max(runs - 2 * budgets, 0) // 2
    for workflow in app.workflow("ended").delay(0), app.workflow("waiting").wait_for_signal("go"):
        for done in range(0, each, _BULK):
            app.dispatch_many(workflow, [{}] * min(_BULK, each - done))
    engine.catch_up()
    require(app.count_workflows(status="failed"), -(-budgets // len(troubled)))
    require(sum(bool(each.template) for each in app.list_shared_budgets()), budgets)
    return str(run_id)


def _visit(browser: Any, path: str) -> tuple[float, float, float]:
    """In seconds: the median answer, the slowest, and the time until the page was whole."""
    answers, began, whole = [], time.perf_counter(), None
    while whole is None or len(answers) < _SAMPLES:
        asked = time.perf_counter()
        page = browser.get(path).raise_for_status().text
        answers.append(time.perf_counter() - asked)
        if whole is None and _STILL_COUNTING not in page:
            whole = time.perf_counter() - began
        time.sleep(_PAUSE_SECONDS)
    return statistics.median(answers), max(answers), whole


def dashboard(engine: "ReinsEngine", runs: int) -> Metrics:
    from starlette.testclient import TestClient

    from reins.interfaces.web import asgi_app

    run_id = _fill(engine, runs)
    analyse(engine.trial.url)
    site = asgi_app(engine.app)
    site.openapi()  # `reins serve` does this too, and the next.
    gc.freeze()
    with TestClient(site, base_url="http://localhost") as browser:
        paths = [page.format(id=run_id, ending=run_id[-8:]) for page in PAGES]
        median, slowest, whole = map(max, zip(*(_visit(browser, p) for p in paths), strict=True))
    return {"median_ms": median * 1000, "slowest_ms": slowest * 1000, "whole_ms": whole * 1000}


STUDIES = [
    Study(
        name,
        dashboard,
        200_000,
        [
            Figure(f"{store}, {{size:,}} runs: the slowest page's median, ms", "median_ms"),
            Figure(f"{store}: the slowest answer of any page, ms", "slowest_ms"),
            Figure(f"{store}: until a new server has all of a page's figures, ms", "whole_ms"),
        ],
        on_sqlite=store == "SQLite",
        first_round_only=True,
        only_when_named=store == "SQLite",
    )
    for name, store in (("dashboard", "PostgreSQL"), ("dashboard-sqlite", "SQLite"))
]
