import pytest

from reins import Reins, Worker, WorkflowNotFoundError
from support.processes import Deployment

EVERY_STEP = """
    app.step(lambda: None, name="plan")
    app.step(lambda item: None, name="work", cost_units=3, backoff=[1, 2.5], timeout=60)
    child = app.workflow("child").then("plan")
    flow = (
        app.workflow("every_step").version("v2")
        .max_transitions(20).max_for_each_items(12).max_state_bytes(32768)
        .max_cost_units(40).max_started_workflows(8)
        .then("plan", cost_units=0).for_each("tasks", "work", "results").delay(5)
        .wait_for_signal("go", "answer")
        .start_workflows("tasks", child).wait_for_workflows()
        .start_agents("tasks", "child").wait_for_agents()
    )
"""
# Stored runs are pinned to hashes like this one. If it changes, the code is wrong, not the test.
EVERY_STEP_HASH = "d3e2f4a346ecf10daf6bdbfa350c85cf1905936eb974ab320ca4b47040a6961c"


def publish(app):
    Worker(app).run_until_idle()


def deploy(app, version):
    return app.register(app.workflow("w").version(version).wait_for_signal("go"))


def version_of(app, **options):
    return app.workflow_status(app.dispatch("w", **options)).definition_version


def test_the_hash_is_the_same_in_every_process_and_release(tmp_path, sqlite_url):
    with Deployment(tmp_path, sqlite_url, EVERY_STEP) as deployment:
        others = [deployment.script("print(flow.definition_hash)", PYTHONHASHSEED=s) for s in "12"]
        assert deployment.module.flow.definition_hash == EVERY_STEP_HASH
        assert [other.finish().strip() for other in others] == [EVERY_STEP_HASH] * 2


def test_a_run_follows_its_pinned_definition_after_a_deploy(app, url, noop):
    child = app.workflow("child").version("old").then(noop)
    old = app.workflow("w").wait_for_signal("go").then(noop).start_workflows("items", child)
    run_id = app.register(old).dispatch({"items": [1]})
    with Reins(url) as deployed:
        deployed.step(lambda: {"body": "new"}, name="noop")
        deployed.register(deployed.workflow("w").max_transitions(1).delay(999))
        deployed.register(deployed.workflow("child").version("new").delay(999))
        deployed.signal(run_id, "go")
        publish(deployed)
    status = app.workflow_status(run_id)
    assert (status.status, status.state["body"]) == ("completed", "new")
    assert status.definition_hash == app.history(run_id)[0].definition_hash == old.definition_hash
    assert [row.definition_version for row in app.list_workflows(parent_id=run_id)] == ["old"]


def test_a_worker_leaves_a_run_whose_next_handler_it_lacks(app, url, noop, settle, types):
    rare = app.step(lambda: {"done": True}, name="rare")
    run_id = app.workflow("w").then(noop).then(rare).dispatch()
    with Reins(url) as lacking:
        lacking.step(lambda: None, name="noop")
        publish(lacking)
    status = app.workflow_status(run_id)
    assert (status.status, status.current_step) == ("running", "rare")
    assert "No live worker" in str(status.pending)
    assert "AttemptFailed" not in types(run_id)
    assert settle(run_id).state == {"done": True}


def test_the_current_definition_is_the_one_most_recently_published_for_the_first_time(app, url):
    for version, current in ("1", "1"), ("2", "2"), ("1", "2"), ("3", "3"):
        with Reins(url) as deployed:
            deploy(deployed, version)
            publish(deployed)
        assert version_of(app) == current
    assert version_of(app, version="1") == "1"


def test_dispatching_a_workflow_does_not_make_it_current(app):
    deploy(app, "1")
    publish(app)
    app.workflow("w").version("experiment").delay(1).dispatch()
    assert version_of(app) == "1"


def test_a_dispatch_before_the_first_worker_does_not_change_which_is_current(app):
    deploy(app, "1")
    deploy(app, "2")
    assert version_of(app) == "2"
    publish(app)
    assert version_of(app) == "2"


def test_dispatch_by_name_needs_none_of_the_code(app, url, noop, calls):
    app.register(app.workflow("w").then(noop))
    with Worker(app), Reins(url) as client:
        assert client.result(client.dispatch("w", {"a": 1}), 30) == {"a": 1}
        for name, version in ("unknown", None), ("w", "unknown"):
            with pytest.raises(WorkflowNotFoundError, match="'unknown'"):
                client.dispatch(name, version=version)
    assert calls == ["noop"]
