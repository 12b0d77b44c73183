"""Group limits hold across worker processes, and outlive a worker that dies inside one."""

from itertools import accumulate

from support.processes import Deployment
from support.waiting import eventually

from .ledgers import PATIENCE, outcomes

GROUPS = """
def occupy(group, weight):
    note(f"{group} {weight}")
    wait_at("go")
    time.sleep(0.01)
    note(f"{group} {-weight}")

@app.step(concurrency_group="api", concurrency_limit=3)
def search(): occupy("api", 1)

@app.step(concurrency_group="api", concurrency_limit=3)
def fetch(): occupy("api", 1)

@app.step(concurrency_group="gpu", cost_units=2)
def small(): occupy("gpu", 2)

@app.step(concurrency_group="gpu", cost_units=4)
def large(): occupy("gpu", 4)

@app.step(rate_limit=(4, 0.4))
def ping(): pass
"""


def levels(deployment, group):
    """How much of the group was in use after each start and end, as the handlers saw it."""
    notes = (text.split() for _, text in deployment.notes())
    return list(accumulate(int(change) for name, change in notes if name == group)) or [0]


def test_limits_are_filled_and_never_passed_by_three_workers(url, tmp_path):
    with Deployment(tmp_path, url, GROUPS) as deployment:
        app = deployment.app
        app.set_group_capacity("gpu", cost_units=6)
        for handler in ["search", "fetch", "small", "large", "ping"] * 12:
            app.workflow(handler).then(handler).dispatch()
        for _ in range(3):
            deployment.worker(concurrency=3)
        # No one worker has the slots to fill both groups.
        eventually(lambda: [levels(deployment, g)[-1] for g in ("api", "gpu")] == [3, 6], PATIENCE)
        deployment.open("go")
        eventually(lambda: outcomes(app) == {"completed": 60}, PATIENCE, interval=0.1)

        assert (max(levels(deployment, "api")), max(levels(deployment, "gpu"))) == (3, 6)
        events = [e for run in app.list_workflows(name="ping") for e in app.history(run.id)]
        # A start is admitted at its commit, which lies between these two times.
        starts, ends = (
            sorted(event.timestamp.timestamp() for event in events if event.type == kind)
            for kind in ("AttemptStarted", "StepCompleted")
        )
        assert min(fifth - first for first, fifth in zip(starts, ends[4:], strict=False)) > 0.399


def test_a_dead_workers_places_in_a_group_are_given_back(url, tmp_path):
    with Deployment(tmp_path, url, GROUPS) as deployment:
        app = deployment.app
        app.set_group_capacity("gpu", cost_units=4)
        for handler in ["search", "large"] * 4:
            app.workflow(handler).then(handler).dispatch()
        doomed = deployment.worker(lease_seconds=1)
        eventually(lambda: len(deployment.notes()) >= 4, PATIENCE)
        doomed.kill()
        deployment.open("go")
        deployment.worker()
        eventually(lambda: outcomes(app) == {"completed": 8}, PATIENCE, interval=0.1)
