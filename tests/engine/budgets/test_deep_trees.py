"""A tree limit at every level costs no more at depth, and each level's limit still holds."""

import pytest

from reins import Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying

from .ledgers import figures, outcomes

LEVELS = 8


@pytest.fixture
def chain(app, calls):
    """The ids of runs that each cost 1, from the root down. The last waits to be given more."""

    @app.step
    def work():
        calls.append(1)

    @app.workflow("level").max_tree_cost_units(10).max_tree_workflows(50).as_code
    async def level(run, state):
        await run.step(work)
        if state["left"]:
            await run.start_workflows([{"left": state["left"] - 1}], "level", None)
        else:
            for _ in range(await run.wait_for_signal("more")):
                await run.step(work)

    run_ids = [level.dispatch({"left": LEVELS - 1})]
    Worker(app).run_until_idle()
    while children := [*app.list_workflows(parent_id=run_ids[-1])]:
        run_ids.append(children[0].id)
    return run_ids


def usage(app, run_ids):
    budgets = [app.workflow_status(run_id).budget for run_id in run_ids]
    return [(budget["tree_cost_units"], budget["tree_workflows"]) for budget in budgets]


def findings(app):
    return [*verifying.verify(runtime_of(app).store)]


def test_a_deep_run_draws_on_a_few_meters_and_every_level_shows_its_usage(app, chain):
    assert app.history(chain[-1])[0].ancestor_trees == tuple(chain[:4])
    assert usage(app, chain) == [(left + 1, left) for left in reversed(range(LEVELS))]
    assert not findings(app)


def test_an_inner_limit_holds_once_those_around_it_are_raised(app, chain, calls, tmp_path):
    before = usage(app, chain)
    for run_id in chain[:5]:
        app.raise_budget(run_id, max_tree_cost_units=100)
    assert usage(app, chain) == before
    app.signal(chain[-1], "more", 50)
    Worker(app).run_until_idle()

    failure = app.workflow_status(chain[-1]).failure
    assert (figures(failure), failure.owner) == (("max_tree_cost_units", 10, 11), chain[5])
    assert len(calls) == 5 + 10
    assert not findings(app)
    with Reins(f"sqlite:///{tmp_path}/copy.db") as other:
        for run_id in chain:
            other.import_run(app.export(run_id))
        assert usage(other, chain) == usage(app, chain)


def test_a_fork_counts_towards_every_tree_above_its_original(app, chain):
    fork_id = app.fork(chain[-1])
    app.signal(fork_id, "more", 2)
    Worker(app).run_until_idle()
    assert [cost for cost, _ in usage(app, [*chain, fork_id])] == [10, 9, 8, 7, 6, 5, 4, 1, 3]
    assert not findings(app)


def test_a_purged_run_still_counts_towards_every_tree_above_it(app, chain):
    app.signal(chain[-1], "more", 1)
    Worker(app).run_until_idle()
    assert outcomes(app) == {"completed": LEVELS}
    before = usage(app, chain[:-1])
    app.purge(chain[-1])
    assert usage(app, chain[:-1]) == before
    assert not findings(app)
