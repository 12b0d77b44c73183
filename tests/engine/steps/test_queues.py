import pytest

from reins import Reins, Worker, WorkflowNotFoundError


@pytest.fixture
def job(app, calls):
    @app.step
    def note(state):
        calls.append(state["n"])

    return app.workflow("job").then(note)


def test_a_worker_takes_only_its_queues_and_by_default_all(app, job, calls):
    job.dispatch({"n": "plain"})
    job.on_queue("gpu").dispatch({"n": "gpu"})
    job.on_queue("gpu").dispatch({"n": "moved"}, queue="mail")

    Worker(app, queues=["gpu"]).run_until_idle()
    assert calls == ["gpu"]
    Worker(app, queues=["default"]).run_until_idle()
    assert calls == ["gpu", "plain"]
    Worker(app).run_until_idle()
    assert calls == ["gpu", "plain", "moved"]


def test_higher_priorities_go_first_and_equals_in_the_order_they_came(app, job, calls):
    for n, priority in enumerate([0, -1, 5, 0, 5]):
        job.on_queue(f"q{n % 2}").with_priority(priority).dispatch({"n": n})

    Worker(app, concurrency=1).run_until_idle()

    assert calls == [2, 4, 0, 3, 1]


def test_routing_is_not_in_the_hash_but_holds_for_a_dispatch_by_name(app, job):
    routed = app.register(job.on_queue("gpu").with_priority(3))

    status = app.workflow_status(app.dispatch("job", {"n": 1}))

    assert routed.definition_hash == job.definition_hash
    assert (status.queue, status.priority) == ("gpu", 3)


def test_a_paused_queue_starts_no_handler_until_it_is_resumed(app, job, calls):
    app.pause_queue("mail", "bad deploy")
    job.on_queue("mail").dispatch({"n": "mail"})
    job.dispatch({"n": "plain"})

    Worker(app).run_until_idle()
    assert calls == ["plain"]
    app.resume_queue("mail")
    Worker(app).run_until_idle()
    assert calls == ["plain", "mail"]


def test_pausing_a_queue_stops_a_run_that_a_worker_has_in_hand(app, step, calls, settled):
    halt = app.step(lambda: app.pause_queue("default"), name="halt")

    status = settled(app.workflow("w").then(halt).then(step("next")).dispatch())

    assert (status.current_step, status.budget["transitions"], calls) == ("next", 1, [])


def test_a_run_on_a_paused_queue_says_so(app, job):
    app.pause_queue("mail")

    pending = app.workflow_status(job.on_queue("mail").dispatch()).pending

    assert "queue 'mail' is paused" in pending.message


def deploy(url, version):
    with Reins(url) as app:
        workflow = app.register(app.workflow("w").version(version).wait_for_signal("x"))
        Worker(app).run_until_idle()
        return workflow.definition_hash


def test_set_current_rolls_back_until_a_new_definition_is_deployed(app, url):
    def current():
        return app.workflow_status(app.dispatch("w")).definition_version

    good, _ = deploy(url, "good"), deploy(url, "bad")
    pinned = app.dispatch("w")

    app.set_current("w", good, "it double-charges")

    assert (current(), app.workflow_status(pinned).definition_version) == ("good", "bad")
    deploy(url, "bad")
    assert current() == "good"
    deploy(url, "fixed")
    assert current() == "fixed"


def test_set_current_refuses_a_hash_that_is_not_of_that_name(app, url):
    known = deploy(url, "v1")

    for name, definition_hash in (("w", "0" * 64), ("other", known)):
        with pytest.raises(WorkflowNotFoundError):
            app.set_current(name, definition_hash)
