"""Ways to look at the ledger."""

from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying


def lines(app, **filters):
    return [(charge.kind, charge.cost_units) for charge in app.charges(**filters)]


def sums(app, *by, **options):
    return {row.keys: row.cost_units for row in app.usage(by, **options)}


def total(app, **filters):
    return sum(sums(app, **filters).values())


def hold_of(app, run_id):
    return next(app.charges(run_id=run_id, kind="hold"))


def assert_balanced(app):
    """Verify agrees, before the follower has caught up and after."""
    store = runtime_of(app).store
    assert verifying.verify(store) == []
    app.usage()
    assert verifying.verify(store) == []
