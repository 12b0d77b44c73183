"""The ended links of a chain can be purged while it goes on, and its budgets still hold."""

import pytest

from reins import RunStateError
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import rebuilding
from support.sql import execute

from .menagerie import differences


@pytest.fixture
def link(app, calls):
    """Each run spends 10, starts an errand, and waits a minute before it starts the next."""
    spend = app.step(lambda: calls.append("spend"), name="spend", cost_units=10)
    errand = app.workflow("errand").delay(0)

    @app.workflow("link").as_code
    async def link(run, state):
        await run.step(spend)
        await run.start_workflows([1], errand)
        await run.sleep(60)
        await run.start_workflows([1], "link")

    return app.register(link)


def go_on(sandbox, minutes):
    for _ in range(minutes):
        sandbox.run_until_idle()
        sandbox.jump(60)
    sandbox.run_until_idle()


def named(app, name):
    return sorted(run.id for run in app.list_workflows(name=name))


def test_a_link_goes_with_its_ended_branches_and_leaves_the_next(app, sandbox, link):
    link.dispatch()
    go_on(sandbox, 3)
    first, second, third, last = named(app, "link")

    app.purge(first)
    app.purge(third)

    assert named(app, "link") == [second, last]
    assert {run.parent_id for run in app.list_workflows(name="errand")} == {second, last}
    with pytest.raises(RunStateError, match="it is running"):
        app.purge(last)
    go_on(sandbox, 1)
    assert len(named(app, "link")) == 3
    assert differences(app) == []


def test_older_than_takes_the_old_links_and_every_budget_holds(
    app, url, sandbox, link, command, calls
):
    app.set_shared_budget("acme", 1000)
    head = app.workflow("head").max_tree_cost_units(60).charge_to("acme")
    head.start_workflows("items", "link").dispatch({"items": [1]})
    go_on(sandbox, 2)
    cutoff = sandbox.now().isoformat()
    go_on(sandbox, 2)
    links = named(app, "link")

    assert command("purge", "--older-than", cutoff) == (0, "Purged 5 runs.\n", "")

    assert (named(app, "head"), named(app, "link")) == ([], links[2:])
    assert differences(app) == []
    execute(url, "DELETE FROM reins_meters")
    rebuilding.rebuild(runtime_of(app).store)
    app.pause(links[-1])
    app.resume(links[-1])
    go_on(sandbox, 3)
    assert app.workflow_status(named(app, "link")[-1]).failure.limit == "max_tree_cost_units"
    assert (len(calls), app.shared_budget("acme").cost_units) == (6, 60)
    assert differences(app) == []


def test_links_stay_while_cancelling_a_run_above_must_reach_through_them(app, sandbox, link):
    above = app.workflow("above").start_workflows("items", link).wait_for_signal("stop")
    above_id = above.dispatch({"items": [1]})
    go_on(sandbox, 2)

    with pytest.raises(RunStateError, match=f"cancelling the unfinished run {above_id}"):
        app.purge(named(app, "link")[0])
