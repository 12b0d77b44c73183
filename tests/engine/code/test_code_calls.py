"""What the calls of `run` take and give, live and on replay."""

import threading
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum

import pytest
from pydantic import BaseModel

from reins import DefinitionError, StepFailedError, Worker


class Mood(Enum):
    GLAD = "glad"


class Note(BaseModel):
    text: str
    mood: Mood = Mood.GLAD


@dataclass
class Page:
    notes: list[Note]


def test_a_function_is_a_workflow_like_any_other(app):
    @app.step
    def plan(state):
        return {"tasks": ["sources", "outline"]}

    @app.step(cost_units=3)
    async def research(state, item):
        return f"{item} for {state['brief']}"

    @app.workflow("agent").version("v1").max_cost_units(40).as_code
    async def agent(run, state):
        tasks = (await run.step(plan, state))["tasks"]
        notes = await run.for_each(tasks, research, state=state)
        return {"notes": notes, "verdict": await run.wait_for_signal("review", timeout=3600)}

    run_id = agent.idempotency_key("brief:42").dispatch({"brief": 42})
    Worker(app).run_until_idle()
    assert app.workflow_status(run_id).status == "waiting_for_signal"
    app.signal(run_id, "review", "fine")
    Worker(app).run_until_idle()

    status = app.workflow_status(run_id)
    notes = ["sources for 42", "outline for 42"]
    assert status.state == {"brief": 42, "notes": notes, "verdict": "fine"}
    assert (status.budget["transitions"], status.budget["cost_units"]) == (3, 7)
    assert (status.status, status.definition_hash) == ("completed", agent.definition_hash)
    assert [event.type for event in app.history(run_id)].count("StepCompleted") == 3
    assert app.replay(run_id) == status
    assert app.dispatch("agent", idempotency_key="brief:42") == run_id


def test_ctx_is_supplied_wherever_the_handler_declares_it(app, sandbox):
    first = app.step(name="first")(lambda ctx, a, b: [ctx.step, a, b])
    middle = app.step(name="middle")(lambda a, ctx, b: [ctx.step, a, b])
    last = app.step(name="last")(lambda a, b, ctx: [ctx.step, a, b])
    named = app.step(name="named")(lambda a, b, *, ctx: [ctx.step, a, b])

    @app.workflow("flow").as_code
    async def flow(run, state):
        return {
            "seen": [
                [await run.step(h, 1, 2), await run.step(h, 1, b=2), await run.step(h, b=2, a=1)]
                for h in (first, middle, last, named)
            ]
        }

    expected = [[[name, 1, 2]] * 3 for name in ("first", "middle", "last", "named")]
    assert sandbox.result(flow.dispatch())["seen"] == expected


def test_a_handler_cannot_change_what_the_function_holds(app, sandbox):
    @app.step(backoff=[0])
    def meddle(messages, ctx):
        messages[0]["seen"] += 1
        messages.append({})
        if ctx.attempt == 1:
            raise ConnectionError
        return messages

    @app.workflow("flow").as_code
    async def flow(run, state):
        mine = [{"seen": 0}]
        return {"theirs": await run.step(meddle, mine), "mine": mine}

    assert sandbox.result(flow.dispatch()) == {"theirs": [{"seen": 1}, {}], "mine": [{"seen": 0}]}


def test_results_have_their_annotated_types_live_and_on_replay(app, sandbox):
    seen = []

    @app.step
    def write(item: Note) -> Page:
        return Page([item])

    @app.step
    async def judge() -> tuple[Mood, Note | None]:
        return Mood.GLAD, None

    @app.step
    def unannotated():
        return Note(text="x"), 1

    @app.workflow("flow").as_code
    async def flow(run, state: Note):
        results = [await run.step(write, state), await run.for_each([{"text": "b"}], write)]
        seen.append([*results, await run.step(judge), await run.step(unannotated)])
        return await run.wait_for_signal("edit", model=Note)

    run_id = flow.dispatch(Note(text="a"))
    sandbox.run_until_idle()
    app.signal(run_id, "edit", {"text": "c"})

    assert sandbox.result(run_id) == {"text": "c", "mood": "glad"}
    pages = [Page([Note(text="a")]), [Page([Note(text="b")])]]
    assert seen == [[*pages, (Mood.GLAD, None), [{"text": "x", "mood": "glad"}, 1]]] * 2


def test_what_no_retry_could_mend_fails_the_step_at_once(app, sandbox, echo):
    @app.step
    def misfit() -> Note:
        return {"title": "no text"}

    @app.workflow("flow").as_code
    async def flow(run, state):
        messages = []
        for call in [(misfit,), (echo, threading.Lock()), (echo, [range(3)])]:
            with pytest.raises(StepFailedError) as caught:
                await run.step(*call)
            messages.append(caught.value.failure.message)
        return {"messages": messages}

    run_id = flow.dispatch()
    unfit, uncopied, unstored = sandbox.result(run_id)["messages"]
    assert "text: Field required" in unfit
    assert "ctx.deps" in uncopied
    assert "[0] is of the type range" in unstored
    assert [event.type for event in app.history(run_id)].count("AttemptFailed") == 3


def test_time_and_chance_replay_the_same_and_differ_between_runs(app, sandbox):
    seen = {}

    @app.workflow("flow").as_code
    async def flow(run, state):
        before = (run.now(), run.random(), run.uuid(), run.uuid())
        await run.sleep(timedelta(hours=1))
        seen.setdefault(run.id, []).append((*before, run.now()))
        await run.sleep(60)

    run_ids = [flow.dispatch(), flow.dispatch()]
    sandbox.advance(timedelta(hours=2))

    (first, replayed), (other, _) = (seen[run_id] for run_id in run_ids)
    assert first == replayed
    assert first[0] == app.workflow_status(run_ids[0]).created_at
    assert first[4] - first[0] >= timedelta(hours=1)
    assert len({*first[1:4], *other[1:4]}) == 6


def test_the_public_state_is_the_input_what_is_published_and_the_result(app, sandbox, echo):
    @app.workflow("flow").as_code
    async def flow(run, state):
        state["private"] = await run.step(echo, "unseen")
        progress = ["half"]
        run.set_state({"progress": progress}, stage=1)
        progress.append("unpublished")
        await run.sleep(60)
        run.set_state(stage=2)
        await run.sleep(60)
        return {"done": True}

    run_id = flow.dispatch({"given": 1})
    sandbox.run_until_idle()
    assert app.workflow_status(run_id).state == {"given": 1, "progress": ["half"], "stage": 1}
    assert sandbox.result(run_id) == {"given": 1, "progress": ["half"], "stage": 2, "done": True}
    assert [event.type for event in app.history(run_id)].count("StatePublished") == 3


def test_children_are_started_once_and_awaited(app, sandbox):
    @app.workflow("child").as_code
    async def child(run, state):
        await run.sleep(10 - state["item"])
        return {"square": state["item"] ** 2}

    @app.workflow("parent").as_code
    async def parent(run, state):
        children = await run.start_workflows([1, 2, 3], child)
        return {"results": await run.wait_for_workflows(children, select=["square"])}

    run_id = parent.dispatch()
    assert sandbox.result(run_id)["results"] == [{"square": 1}, {"square": 4}, {"square": 9}]
    assert len(list(app.list_workflows(parent_id=run_id))) == 3
    budget = app.workflow_status(run_id).budget
    assert (budget["transitions"], budget["started_workflows"]) == (2, 3)


def test_a_mistake_in_the_function_fails_the_run_and_names_the_cause(app, sandbox, echo):
    async def returns(value):
        return value

    mistakes = {
        "is not a handler": lambda run: run.step(print),
        "must be a list": lambda run: run.for_each({1, 2}, echo),
        "between 0 and 100 years": lambda run: run.sleep(-1),
        "must be a mapping": lambda run: returns(5),
        "'_' is reserved": lambda run: returns(run.set_state(_secret=1)),
        "client is of the type object": lambda run: returns({"client": object()}),
        "division by zero": lambda run: 1 / 0,
    }

    @app.workflow("flow").as_code
    async def flow(run, state):
        return await mistakes[state["cause"]](run)

    run_ids = {cause: flow.dispatch({"cause": cause}) for cause in mistakes}
    sandbox.run_until_idle()
    for cause, run_id in run_ids.items():
        failure = app.workflow_status(run_id).failure
        assert failure.kind == "workflow_failed"
        assert cause in failure.message


def test_only_an_async_function_of_two_arguments_becomes_a_workflow(app, echo):
    async def fitting(run, state): ...
    async def narrow(run): ...

    for function in (narrow, lambda run, state: None):
        with pytest.raises(DefinitionError, match="async def"):
            app.workflow("flow").as_code(function)
    with pytest.raises(DefinitionError, match="already has its steps"):
        app.workflow("flow").delay(1).as_code(fitting)
    with pytest.raises(DefinitionError):
        app.workflow("flow").as_code(fitting).delay(1)
