import pytest

from reins import NonRetryableError, Reins


@pytest.fixture
def echo(app, calls):
    @app.step
    def echo(item):
        calls.append(item)
        return item

    return echo


@pytest.fixture
def broken(app, calls):
    @app.step(cost_units=2)
    def broken(item="broken"):
        calls.append(item)
        raise NonRetryableError("out of order")

    return broken


@pytest.fixture
def deploy(url, calls):
    """Makes another app on the database, with the handlers `a`, `b` and `c` and this function."""
    apps = []

    def deploy(function=None, version="v1"):
        apps.append(app := Reins(url))
        for name in "abc":
            app.step(name=name)(lambda name=name: calls.append(name))
        if function:
            app.workflow("flow").version(version).as_code(function)
        return app

    yield deploy
    for app in apps:
        app.close()
