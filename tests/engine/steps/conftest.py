"""A sandbox on each database, and handlers that note their calls."""

import pytest

from reins.testing import Sandbox


@pytest.fixture
def sandbox(app, url):
    with Sandbox(app, url) as sandbox:
        yield sandbox


@pytest.fixture
def calls():
    """The names of the handlers made by `step`, in the order they were called."""
    return []


@pytest.fixture
def step(app, calls):
    """Register a handler that gives each outcome in turn, and then the last one for ever."""

    def register(name, *outcomes, **options):
        def handler():
            calls.append(name)
            outcome = outcomes[min(calls.count(name), len(outcomes)) - 1] if outcomes else None
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        return app.step(handler, name=name, **options)

    return register


@pytest.fixture
def settled(app, sandbox):
    """A run's status once all that is due has been done, checked against its replay."""

    def status_of(run_id):
        sandbox.run_until_idle()
        status = app.workflow_status(run_id)
        assert app.replay(run_id) == status
        return status

    return status_of


@pytest.fixture
def kinds(app):
    return lambda run_id: [event.type for event in app.history(run_id)]
