"""A run belongs to a tenant."""

import pytest

from reins import ArgumentError, Reins
from reins.application.reins import runtime_of
from reins.infrastructure.statistics import counting
from support.sql import execute


def test_children_forks_and_imports_keep_the_tenant(app, job, settle, sqlite_url, calls):
    parent = app.workflow("parent").start_workflows("items", job, "ids").wait_for_workflows("ids")
    run_id = parent.dispatch({"items": [{}, {}]}, tenant="acme")

    assert settle(run_id).tenant == "acme"
    assert calls == ["acme", "acme"]
    assert app.workflow_status(app.fork(run_id, 1)).tenant == "acme"
    with Reins(f"{sqlite_url}.other") as other:
        other.import_run(app.export(run_id))
        assert [run.id for run in other.list_workflows(tenant="acme")] == [run_id]


def test_the_run_list_is_filtered_by_tenant(app, job):
    ours = app.dispatch_many(job, [{}, {}], tenant="a'cme")
    job.dispatch(tenant="a'cme ")
    plain = job.dispatch()

    assert sorted(run.id for run in app.list_workflows(tenant="a'cme")) == sorted(ours)
    assert [run.id for run in app.list_workflows() if run.tenant is None] == [plain]


def test_reports_use_the_tenant_and_else_the_first_shared_budget(app, job, url, sandbox):
    app.set_shared_budget("org", 10)
    job.dispatch(tenant="acme", charge_to="org")
    job.dispatch(charge_to="org")
    sandbox.run_until_idle()
    counting.catch_up(runtime_of(app).store, seconds=10)

    assert sorted(execute(url, "SELECT tenant FROM reins_costs")) == [("acme",), ("org",)]


@pytest.mark.parametrize("tenant", ["", 7, "a\0", "x" * 256, ["acme"]])
def test_a_tenant_that_is_not_a_name_is_refused(offline, tenant):
    with pytest.raises(ArgumentError, match="tenant must"):
        offline.dispatch("job", tenant=tenant)
