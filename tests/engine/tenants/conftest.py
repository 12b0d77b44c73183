import pytest


@pytest.fixture
def note(app, calls):
    """A handler that notes whose call it is."""

    @app.step
    def note(ctx):
        calls.append(app.workflow_status(ctx.run_id).tenant)

    return note


@pytest.fixture
def job(app, note):
    return app.workflow("job").then(note)
