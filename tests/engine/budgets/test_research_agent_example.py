"""The example agent, on its offline model."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from reins.testing import Sandbox

from .ledgers import outcomes, work_on

EXAMPLE = Path(__file__).parents[3] / "examples" / "research_agent.py"
BRIEF = {"question": "What is a hold?"}


@pytest.fixture
def example(url, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parents[1])
    monkeypatch.delenv("EXAMPLE_MODEL", raising=False)
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    with Sandbox(example.app, url):
        yield example


@pytest.fixture
def bill(example):
    """The cost of each request, from the usage that the model itself reported."""
    costs = []

    async def note(response):
        usage = response.json()["usage"]
        costs.append(
            math.ceil((15 * usage["prompt_tokens"] + 60 * usage["completion_tokens"]) / 100)
        )

    example.client._client.event_hooks["response"].append(note)
    return costs


def approved(app, workflow, **options):
    status = work_on(app, workflow.dispatch(BRIEF, **options))
    assert (status.status, outcomes(app, name="sub_agent")) == ("waiting_for_signal", {})
    app.approve(status.id)
    return status.id


def test_every_request_is_held_first_and_charged_for_its_reported_tokens(example, bill):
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
