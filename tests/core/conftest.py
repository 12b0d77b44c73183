"""Shorthands for running a workflow and reading what happened."""

import pytest

from reins import Reins, Worker


@pytest.fixture
def offline(tmp_path):
    """An app for the rules that are judged before any database is opened."""
    yield Reins(f"sqlite:///{tmp_path}/unused.db")
    assert not list(tmp_path.glob("unused.db*"))


@pytest.fixture
def settle(app):
    """Run all that is due, and return a run's status, which its events must also give."""

    def settle(run_id):
        Worker(app).run_until_idle()
        status = app.workflow_status(run_id)
        assert app.replay(run_id) == status
        return status

    return settle


@pytest.fixture
def run(settle):
    return lambda workflow, state=None: settle(workflow.dispatch(state))


@pytest.fixture
def types(app):
    return lambda run_id: [event.type for event in app.history(run_id)]


@pytest.fixture
def calls():
    """The name of the step of each call of `noop`."""
    return []


@pytest.fixture
def noop(app, calls):
    @app.step
    def noop(ctx):
        calls.append(ctx.step)

    return noop
