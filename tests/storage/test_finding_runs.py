import asyncio
import re

import pytest

from reins import ArgumentError, Status
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import rebuilding
from reins.infrastructure.maintenance.verifying import verify
from reins.infrastructure.projections import run_list
from support.sql import execute


@pytest.fixture
def waiting(app):
    app.set_budget_template("org:*", 100)
    return app.workflow("waiting").wait_for_signal("go")


def found(app, **filters):
    run_ids = [run.id for run in app.list_workflows(**filters)]
    assert app.count_workflows(**filters) == len(run_ids)
    return run_ids[::-1]


def test_any_of_several_statuses_is_listed_in_one_order(app, waiting, monkeypatch):
    monkeypatch.setattr(run_list, "_PAGE_SIZE", 2)
    run_ids = [waiting.dispatch(tenant="t", tags={"a": "b"}) for _ in range(9)]
    for paused, cancelled in zip(run_ids[::3], run_ids[1::3], strict=True):
        app.pause(paused)
        app.cancel(cancelled)
    stopped = [run_id for run_id in run_ids if run_id not in run_ids[2::3]]

    assert found(app, status=["paused", Status.CANCELLED, "paused"]) == stopped
    assert found(app, status={"paused", "cancelled"}, tenant="t", tags={"a": "b"}) == stopped
    assert found(app, status=("paused", "failed"), before=run_ids[6]) == run_ids[:6:3]
    assert found(app, status={"paused": 1, "cancelled": 2}.keys()) == stopped
    assert found(app, status=[]) == found(app, tenant="other") == []
    assert asyncio.run(app.aio.count_workflows()) == 9
    for wrong in ({"status": ["paused", "asleep"]}, {"shared_budget": ["a"]}, {"limit": 1}):
        with pytest.raises(ArgumentError):
            app.count_workflows(**wrong)


def test_a_run_is_found_by_each_budget_that_it_is_charged_to(app, url, waiting, settle):
    parent = app.workflow("parent").start_workflows("items", waiting)
    both, _ = waiting.dispatch(charge_to=["org:1", "org:2"]), waiting.dispatch()
    head = settle(parent.dispatch({"items": [1]}, charge_to="org:2", tags={"a": "b"})).id
    (child,) = found(app, parent_id=head)
    fork = app.fork(both)

    assert found(app, shared_budget="org:1") == [both, fork]
    assert found(app, shared_budget="org:2") == [both, head, child, fork]
    assert found(app, shared_budget="org:2", status=["completed"], tags={"a": "b"}) == [head]
    assert found(app, shared_budget="org:3") == []
    assert next(app.list_workflows(shared_budget="org:1")).tags == {}

    app.cancel(both)
    app.purge(both)
    store = runtime_of(app).store
    assert verify(store) == []
    execute(url, "DELETE FROM reins_run_tags")
    assert verify(store) != []
    rebuilding.rebuild(store, print)
    assert found(app, shared_budget="org:2") == [head, child, fork]


@pytest.mark.parametrize(
    ("chosen", "index"),
    [
        ({"statuses": ("failed", "paused")}, "reins_runs_by_status"),
        ({"columns": {"tenant": "acme"}}, "reins_runs_by_tenant"),
        ({"tags": {"": "shared_budget:acme"}}, "reins_run_tags_pkey|t0 USING PRIMARY KEY"),
    ],
)
def test_a_few_runs_among_many_are_found_by_an_index(app, url, chosen, index):
    database, is_sqlite = runtime_of(app).database, url.startswith("sqlite")
    database.check()
    run_id, at = ("n", "0") if is_sqlite else ("CAST(md5(CAST(n AS text)) AS uuid)", "now()")
    execute(
        url,
        "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 3000) "
        "INSERT INTO reins_runs (id, created_at, updated_at, transitions, cost_units, name, "
        f"definition_hash, status, tenant) SELECT {run_id}, {at}, {at}, 0, 0, 'w', 'h', "
        "'completed', 'tenant' || n FROM s",
    )
    execute(url, "INSERT INTO reins_run_tags SELECT '', tenant, id FROM reins_runs")
    if not is_sqlite:
        execute(url, "ANALYZE reins_runs, reins_run_tags")

    for query in (run_list.page_query, run_list.count_query):
        text, parameters = query(database, run_list.Filter(**chosen))
        explained = f"EXPLAIN {'QUERY PLAN' * is_sqlite} {text}"
        plan = "\n".join(row[-1] for row in database.query(explained, parameters | {"size": 50}))
        assert re.search(index, plan), plan
        assert not re.search(r"Seq Scan|SCAN (r|t0)\b", plan), plan
