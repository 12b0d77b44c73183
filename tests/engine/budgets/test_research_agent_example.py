"""The example agent, on pydantic-ai's offline model."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic_ai import ModelRequest
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.test import TestModel

from reins.testing import Sandbox

from .ledgers import outcomes, work_on

EXAMPLE = Path(__file__).parents[3] / "examples" / "research_agent.py"
BRIEF = {"model": "test", "question": "What is a hold?"}


@pytest.fixture
def example(url):
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    with Sandbox(example.app, url):
        yield example


@pytest.fixture
def bill(monkeypatch):
    """The tokens of each request, as the model itself reported them."""
    tokens, request = [], TestModel.request

    async def billed(*args):
        response = await request(*args)
        tokens.append(response.usage.total_tokens)
        return response

    monkeypatch.setattr(TestModel, "request", billed)
    return tokens


def approved(app, workflow, **options):
    status = work_on(app, workflow.dispatch(BRIEF, **options))
    assert (status.status, outcomes(app, name="sub_agent")) == ("waiting_for_signal", {})
    app.approve(status.id)
    return status.id


def test_every_request_is_held_first_and_charged_at_its_reported_tokens(example, bill):
    app = example.app
    status = work_on(app, approved(app, example.research_agent))
    assert status.state["answer"]
    assert outcomes(app, name="sub_agent") == {"completed": 2}
    held = [event for event in app.events() if event.type == "HoldPlaced"]
    # One request each to plan and to write, and two for each sub-agent, around its search.
    assert len(held) == len(bill) == 6
    assert max(bill) < min(event.cost_units for event in held)
    assert status.budget["tree_cost_units"] == sum(bill) + 5


def test_a_rejected_plan_costs_no_more_than_its_planning(example, bill):
    app = example.app
    run_id = work_on(app, example.research_agent.dispatch(BRIEF)).id
    app.reject(run_id)
    assert "answer" not in work_on(app, run_id).state
    assert (outcomes(app), len(bill)) == ({"completed": 1}, 1)


def test_a_spent_budget_stops_requests_before_they_are_made_until_it_is_raised(example, bill):
    app = example.app
    app.set_shared_budget("acme", 100_000)
    run_id = approved(app, example.research_agent, charge_to="acme")
    app.set_shared_budget("acme", sum(bill) + 100)
    status = work_on(app, run_id)
    assert "the shared budget 'acme'" in status.failure.message
    assert len(bill) == 1

    app.set_shared_budget("acme", 100_000)
    app.retry(run_id)
    assert (work_on(app, run_id).status, len(bill)) == ("completed", 6)
    assert app.shared_budget("acme").cost_units == sum(bill) + 5


@pytest.fixture
def streaming(example):
    """A workflow whose step streams from the metered model and notes what it hears."""
    heard = []

    @example.app.step
    async def speak(state, ctx):
        model = example.MeteredModel("test", ctx)
        request = [ModelRequest.user_text_prompt("What is a hold?")]
        async with model.request_stream(request, None, ModelRequestParameters()) as stream:
            async for event in stream:
                heard.append(event)
                if state.get("is_impatient"):
                    break
        return {"tokens": stream.get().usage.total_tokens}

    return example.app.workflow("speak").then(speak), heard


def test_a_stream_is_refused_if_it_does_not_fit_and_else_charged_as_reported(example, streaming):
    (workflow, heard), app = streaming, example.app
    status = work_on(app, workflow.max_cost_units(10).dispatch())
    assert (status.failure.limit, heard) == ("max_cost_units", [])

    app.raise_budget(status.id, max_cost_units=10_000)
    status = work_on(app, status.id)
    assert status.budget["cost_units"] == status.state["tokens"] + 1 > 10


def test_a_stream_that_is_left_unfinished_is_charged_its_whole_hold(example, streaming):
    status = work_on(example.app, streaming[0].dispatch({"is_impatient": True}))
    (held,) = (event for event in example.app.history(status.id) if event.type == "HoldPlaced")
    assert status.budget["cost_units"] == held.cost_units + 1
