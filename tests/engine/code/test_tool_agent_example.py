"""examples/tool_agent.py does what it shows."""

import importlib.util
from pathlib import Path

import pytest

from reins.testing import Sandbox

PATH = Path(__file__).parents[3] / "examples" / "tool_agent.py"


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("tool_agent", PATH)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def sandbox(example, url):
    with Sandbox(example.app, url) as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("approve", "Refunded $250 on order 8."),
        ("reject", "The refund of order 8 was declined."),
        (None, "Nobody reviewed order 8."),
    ],
)
def test_the_agent_hears_of_failed_tools_and_waits_for_a_review(example, sandbox, command, ending):
    run_id = example.tool_agent.dispatch({"question": "Refund orders 7, 9 and 8"})
    sandbox.run_until_idle()
    assert example.app.workflow_status(run_id).state["to_review"] == {"order": 8, "amount": 250}
    if command:
        getattr(example.app, command)(run_id)

    state = sandbox.result(run_id)
    assert state["answer"] == f"Refunded $30 on order 7. There is no order 9. {ending}"
    assert state["to_review"] is None


def test_a_model_that_never_answers_is_stopped_within_the_budget(example, sandbox, monkeypatch):
    turn = example.Turn(calls=[{"tool": "teleport", "order": 7}])
    monkeypatch.setattr(example, "scripted_model", lambda messages: (turn, 499))
    run_id = example.tool_agent.dispatch({"question": "Why?"})
    sandbox.run_until_idle()

    status = example.app.workflow_status(run_id)
    assert (status.failure.limit, status.budget["cost_units"]) == ("max_cost_units", 4500)
