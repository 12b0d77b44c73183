"""The ledger takes in what the first release charged, and what it purged."""

import pytest

from reins import Reins
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import retention, verifying
from reins.infrastructure.statistics import counting
from reins.interfaces.cli.databases import connect
from support.sql import execute

from . import kept

COSTS = "SELECT coalesce(sum(cost_units), 0) FROM reins_costs"


@pytest.fixture
def app(url):
    kept.FIRST.restore(url)
    with Reins(url) as app:
        yield app


def test_the_books_of_the_first_release_balance_throughout_the_recount(app, url, monkeypatch):
    monkeypatch.setattr(counting, "_EVENTS_PER_PAGE", 150)
    store = runtime_of(app).store
    assert verifying.verify(store) == []
    assert not counting.catch_up(store, seconds=0)
    assert verifying.verify(store) == []

    (usage,), listed = app.usage(), sum(charge.cost_units for charge in app.charges())
    assert verifying.verify(store) == []
    assert listed < usage.cost_units == execute(url, COSTS)[0][0]
    for budget in app.list_shared_budgets():
        if not budget.per:
            sums = app.usage(shared_budget=budget.name)
            assert sum(row.cost_units for row in sums) == budget.cost_units


def test_a_query_gives_the_same_answers_without_upgrading(url):
    def answers(app):
        names = [budget.name for budget in app.list_shared_budgets()]
        charged = [run.id for name in names for run in app.list_workflows(shared_budget=name)]
        assert len(charged) == sum(app.count_workflows(shared_budget=name) for name in names) > 0
        return [*app.charges()], app.usage(["shared_budget", "step", "day"]), charged

    kept.FIRST.restore(url)
    execute(url, "DELETE FROM reins_inbox")  # A list would carry these out, which is a write.
    with connect(url) as reader:
        before = answers(reader)
    assert execute(url, "SELECT max(version) FROM reins_format") == [(1,)]
    with Reins(url) as app:
        assert before == answers(app)
        assert all(before)


def test_retention_takes_the_runs_of_the_first_release_and_leaves_their_sums(app):
    store, runs, before = runtime_of(app).store, app.count_workflows(), app.usage(["step", "day"])
    app.set_retention(0)
    for _ in range(2):  # The second merges the tombstones.
        retention.Sweeper(store, lambda: None).sweep(0, retention.Share())
    assert app.count_workflows() < runs
    assert (app.usage(["step", "day"]), verifying.verify(store)) == (before, [])
