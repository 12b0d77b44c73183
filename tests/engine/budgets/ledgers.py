"""Short ways to ask what became of runs and budgets."""

from collections import Counter

from reins import Reins, Worker

PATIENCE = 60


def finish(app, workflow, state=None):
    """Dispatch a run, work until idle, and return its status."""
    run_id = workflow.dispatch(state)
    return work_on(app, run_id)


def work_on(app, run_id):
    Worker(app).run_until_idle()
    return app.workflow_status(run_id)


def figures(refusal):
    return refusal.limit, refusal.allowed, refusal.needed


def balance(app, name="acme"):
    """What is spent, and what is set aside."""
    budget = app.shared_budget(name)
    return budget.cost_units, budget.in_flight


def outcomes(app, **filters):
    return Counter(run.status.value for run in app.list_workflows(**filters))


def count(app, run_id, event_type):
    return sum(event.type == event_type for event in app.history(run_id))


def imported(app, run_id, folder):
    """The run's budget, once another database has checked its history and taken it in."""
    with Reins(f"sqlite:///{folder}/copy.db") as other:
        other.import_run(app.export(run_id))
        return other.replay(run_id).budget


def let_the_worker_go_round(app):
    """Return once a live worker has dealt with all that it was told before this call."""
    app.result(app.workflow("round").delay(0.05).dispatch(), PATIENCE)
