import pytest

from .clients import Client


@pytest.fixture
def flow(app):
    """It waits for the signal "paid", and then runs a handler."""
    ship = app.step(name="ship")(lambda: {"shipped": True})
    return app.workflow("order").max_state_bytes(200).wait_for_signal("paid").then(ship)


@pytest.fixture
def client(app, url):
    with Client(app, url) as client:
        yield client
