"""Handlers that follow a script, and the status that a run comes to."""

import pytest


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
