from datetime import timedelta

import pytest

from reins import (
    ArgumentError,
    BudgetExceededError,
    NonRetryableError,
    PayloadError,
    RunNotFoundError,
    RunStateError,
    Worker,
)
from reins.testing import Sandbox

from .specimens import KINDS, STATE, assert_tables_match_the_log, version_of


@pytest.fixture
def app(app):
    yield app
    assert_tables_match_the_log(app)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_at_any_event_does_just_the_work_that_was_left(app, specimens, kind):
    source = specimens.finished(kind, idempotency_key="once")
    history, ending = app.history(source), app.workflow_status(source)

    forks = [app.fork(source, at=event.version) for event in history]
    for at, fork in enumerate(forks, 1):
        assert app.replay(fork, at).budget == app.replay(source, at).budget
    specimens.finish(forks)

    for at, fork in enumerate(forks, 1):
        status, copied = app.workflow_status(fork), [event.type for event in history[:at]]
        assert (status.status, status.state) == ("completed", ending.state), at
        assert status.idempotency_key is None
        # What an unfinished task had already cost stays spent, and the task runs again.
        again = 3 * (copied.count("HoldSettled") - copied.count("ItemCompleted"))
        has_given_up = copied[-1] == "AttemptFailed" and history[at - 1].retry_at is None
        again += history[at - 1].cost_units if has_given_up else 0
        assert status.budget["cost_units"] == ending.budget["cost_units"] + again
        assert status.budget["transitions"] == ending.budget["transitions"]
        items = [call for call in specimens.calls[fork] if call in STATE["words"]]
        assert sorted(items) == STATE["words"][copied.count("ItemCompleted") :]
        children = [*app.list_workflows(parent_id=fork)]
        assert len(children) == (0 if "WorkflowsStarted" in copied else 3)
        assert status.budget["tree_cost_units"] == status.budget["cost_units"] + 3
    assert (app.history(source), app.find_run("once")) == (history, source)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_at_the_second_of_three_starts_does_not_start_the_first_again(app, kind):
    started = []

    @app.step
    def note(state):
        started.append(state["item"])

    child, names = app.workflow("child").then(note), ("first", "second", "third")
    steps = app.workflow("steps")
    for name in names:
        steps = steps.start_workflows(name, child, f"{name}_ids")

    @app.workflow("code").as_code
    async def code(run, state):
        return {f"{name}_ids": await run.start_workflows(state[name], child) for name in names}

    source = {"steps": steps, "code": code}[kind].dispatch({name: [name] for name in names})
    Worker(app).run_until_idle()
    started.clear()

    fork = app.fork(source, at=version_of(app, source, "WorkflowsStarted", 2) - 1)
    Worker(app).run_until_idle()

    assert sorted(started) == ["second", "third"]
    assert app.result(fork)["first_ids"] == app.result(source)["first_ids"]
    assert app.workflow_status(fork).budget["started_workflows"] == 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_run_is_forked_with_the_state_put_right(app, kind):
    paid = []

    @app.step
    def pay():
        paid.append(1)

    @app.step
    def ship(state):
        if not state["address"]:
            raise NonRetryableError("No address.")
        return {"shipped_to": state["address"]}

    @app.workflow("code").as_code
    async def code(run, state):
        await run.step(pay)
        return await run.step(ship, state)

    workflow = code if kind == "code" else app.workflow("steps").then(pay).then(ship)
    source = workflow.dispatch({"address": "", "order": 7}, tags={"team": "a"})
    Worker(app).run_until_idle()

    fork = app.fork(source, state={"address": "Elm St"})
    Worker(app).run_until_idle()

    assert app.result(fork) == {"address": "Elm St", "order": 7, "shipped_to": "Elm St"}
    assert (paid, app.workflow_status(source).status) == ([1], "failed")
    assert [run.id for run in app.list_workflows(tags={"team": "a"})] == [fork, source]


def test_a_for_each_starts_over_only_if_its_list_is_changed(app, specimens):
    source = specimens.finished("steps")
    at = version_of(app, source, "ItemCompleted", 2)

    same, changed = app.fork(source, at, STATE | {"x": 1}), app.fork(source, at, {"words": ["z"]})
    specimens.finish([same, changed])

    assert specimens.calls[same] == ["c", "finish"]
    assert (app.result(same)["x"], app.result(changed)["shouts"]) == (1, ["Z"])


def test_a_fork_shares_the_children_that_it_waits_for_and_cannot_cancel_them(app):
    child = app.workflow("child").wait_for_signal("go", "word")
    source = app.workflow("parent").run_workflow(child, "outcome").dispatch()
    Worker(app).run_until_idle()
    kept, dropped = app.fork(source), app.fork(source)

    app.cancel(dropped)
    (only_child,) = app.list_workflows(name="child")
    app.signal(only_child.id, "go", "hello")
    Worker(app).run_until_idle()

    assert app.result(kept, 0) == app.result(source, 0) == {"outcome": {"word": "hello"}}


def test_a_shared_budget_pays_only_for_what_the_fork_adds(app, specimens):
    app.set_shared_budget("tenant", 100)
    source = specimens.finished("steps", charge_to="tenant")
    spent = app.shared_budget("tenant").cost_units

    fork = app.fork(source, version_of(app, source, "HoldPlaced", 3))
    assert app.shared_budget("tenant").cost_units == spent
    specimens.finish([fork])

    last_item, children, finish = 2 + 3, 3, 1
    assert app.shared_budget("tenant").cost_units == spent + last_item + children + finish


def test_forking_is_no_way_round_a_budget(app):
    calls = []
    work = app.step(lambda: calls.append(1), name="work")
    child = app.workflow("child").then(work)
    own = app.workflow("own").max_cost_units(1).then(work).then(work).dispatch()
    tree = (
        app.workflow("tree").max_tree_cost_units(1).run_workflow(child, "r").then(work).dispatch()
    )
    Worker(app).run_until_idle()
    (in_tree,) = app.list_workflows(parent_id=tree)

    forks = [app.fork(own), app.fork(tree), app.fork(in_tree.id, at=1)]
    Worker(app).run_until_idle()

    limits = [app.workflow_status(fork).failure.limit for fork in forks]
    assert limits == ["max_cost_units", "max_tree_cost_units", "max_tree_cost_units"]
    assert len(calls) == 2


def test_a_fork_of_a_fork_of_code_draws_the_same_numbers_and_keeps_both_changes(app):
    @app.workflow("dice").as_code
    async def dice(run, state):
        roll = run.random()
        await run.wait_for_signal("go")
        return {"roll": roll, "input": state}

    source = dice.dispatch({"a": 0, "b": 0})
    Worker(app).run_until_idle()
    second = app.fork(app.fork(source, state={"a": 1}), state={"b": 2})
    for run_id in (source, second):
        app.signal(run_id, "go")
    Worker(app).run_until_idle()

    assert app.result(second, 0)["roll"] == app.result(source, 0)["roll"]
    assert app.result(second, 0)["input"] == {"a": 1, "b": 2}


def test_code_that_the_new_state_takes_another_way_blocks_and_says_so(app, specimens):
    source = specimens.finished("code")

    fork = app.fork(source, version_of(app, source, "ItemCompleted"), {"words": ["z"]})
    specimens.work()

    assert "for_each('shout') of 3" in app.workflow_status(fork).pending.message
    assert specimens.calls[fork] == []
    document = app.export(fork)
    with Sandbox(app):
        assert app.history(app.import_run(document))[-2].type == "Blocked"


def test_timers_and_the_deadline_begin_again_in_a_fork(app, url):
    with Sandbox(app, url) as sandbox:
        source = app.workflow("slow").must_complete_within(100).delay(60).dispatch()
        sandbox.advance(1000)

        fork = app.fork(source, at=1)

        assert app.workflow_status(fork).pending.until > sandbox.now() + timedelta(seconds=30)
        assert sandbox.result(fork) == {}


def test_a_fork_undoes_only_its_own_steps_and_none_is_made_of_an_undone_run(app):
    undone = []
    work = app.step(lambda: None, name="work")
    undo = app.step(lambda ctx: undone.append((ctx.run_id, ctx.step)), name="undo")
    workflow = app.workflow("saga").then(work, name="a", compensate=undo).wait_for_signal("go")
    source = workflow.then(work, name="b", compensate=undo).wait_for_signal("end").dispatch()
    Worker(app).run_until_idle()
    app.signal(fork := app.fork(source), "go")
    Worker(app).run_until_idle()

    app.cancel(fork)
    Worker(app).run_until_idle()

    assert undone == [(fork, "b")]
    began = version_of(app, fork, "CompensationStarted")
    with pytest.raises(RunStateError, match=f"undo its steps at event {began}"):
        app.fork(fork)


def test_a_fork_that_is_refused_makes_no_run(app):
    source = app.workflow("small").max_state_bytes(20).wait_for_signal("go").dispatch()

    for error, cause, options in [
        (ArgumentError, "no event 2", {"at": 2}),
        (ArgumentError, "at least 1", {"at": 0}),
        (BudgetExceededError, "max_state_bytes", {"state": {"text": "x" * 20}}),
        (PayloadError, "reserved", {"state": {"_next_step": "go"}}),
        (PayloadError, "mapping", {"state": [1]}),
    ]:
        with pytest.raises(error, match=cause):
            app.fork(source, **options)
    with pytest.raises(RunNotFoundError):
        app.fork("0199aaaa-0000-7000-8000-000000000000")
    assert [run.id for run in app.list_workflows()] == [source]
