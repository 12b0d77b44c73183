"""`tenant_concurrency_limit` and `tenant_rate_limit`."""

import threading
from collections import Counter

import pytest
from storage.projections.menagerie import differences

from reins import DefinitionError, Reins, Worker
from support.waiting import eventually


def test_a_tenant_at_its_limit_delays_no_other_on_any_worker(app, calls):
    go = threading.Event()

    @app.step(tenant_concurrency_limit=2)
    def work(state):
        calls.append(state["tenant"])
        assert go.wait(30)

    flow = app.workflow("w").then(work)
    for tenant, count in (("large", 20), ("small", 1), (None, 3)):
        last = app.dispatch_many(flow, [{"tenant": tenant}] * count, tenant=tenant)
    with Worker(app, concurrency=4), Worker(app, concurrency=4):
        try:
            kinds = lambda: [app.workflow_status(r.id).pending.kind for r in app.list_workflows()]  # noqa: E731
            eventually(lambda: Counter(kinds()) == {"attempt": 5, "held_back": 19})
            eventually(lambda: Counter(calls) == {"large": 2, "small": 1, None: 2})
            waits = {str(app.workflow_status(run_id).pending) for run_id in last}
            assert any("limit of the group 'work' for runs with no tenant" in w for w in waits)
        finally:
            go.set()
        eventually(lambda: len([*app.list_workflows(status="completed")]) == 24)


def test_both_kinds_of_rate_apply(app, sandbox, calls):
    @app.step(tenant_rate_limit=(2, 60), rate_limit=(5, 60))
    def work(state):
        calls.append(state["tenant"])

    for tenant in "abc":
        app.dispatch_many(app.workflow("w").then(work), [{"tenant": tenant}] * 4, tenant=tenant)

    sandbox.advance(30)
    assert sorted(Counter(calls).values()) == [1, 2, 2]
    assert differences(app) == []
    sandbox.advance(60)
    assert len(calls) == 10
    assert max(Counter(calls[5:]).values()) == 2
    sandbox.advance(60)
    assert len(calls) == 12


def test_waiting_at_two_limits_does_not_grow_the_histories(app, types):
    work = app.step(lambda: None, name="work", tenant_concurrency_limit=2, concurrency_limit=3)
    flow = app.workflow("w").then(work)
    run_ids = [i for tenant in "abc" for i in app.dispatch_many(flow, [{}] * 25, tenant=tenant)]

    with Worker(app):
        for run_id in run_ids:
            app.result(run_id, 30)

    assert sum(types(run_id).count("HeldBack") for run_id in run_ids) <= 4 * len(run_ids)


def test_a_run_that_waits_at_its_tenants_limit_can_be_imported(app, sandbox, sqlite_url):
    work = app.step(lambda: None, name="w" * 255, tenant_rate_limit=(1, 60))
    _, waiting = app.dispatch_many(app.workflow("w").then(work), [{}, {}], tenant='"' * 255)
    sandbox.run_until_idle()

    with Reins(f"{sqlite_url}.other") as other:
        other.import_run(app.export(waiting))
        assert other.history(waiting)[1].type == "HeldBack"


@pytest.mark.parametrize("option", ["tenant_concurrency_limit", "tenant_rate_limit"])
@pytest.mark.parametrize("value", [0, -1, True, "2", (0, 1), (1, 0), float("nan")])
def test_a_limit_that_is_not_a_positive_number_is_refused(offline, option, value):
    with pytest.raises(DefinitionError, match=option):
        offline.step(lambda: None, name="work", **{option: value})
