"""examples/tool_agent.py does what it shows."""

import importlib.util
from pathlib import Path

import pytest

from reins.integrations.llm import MeteredClient
from reins.testing import Sandbox

PATH = Path(__file__).parents[3] / "examples" / "tool_agent.py"


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("tool_agent", PATH)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(PATH.parents[1])
        patch.delenv("EXAMPLE_MODEL", raising=False)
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
    endless = example.offline_model(lambda request: [("teleport", {"to": "Mars " * 300})])
    client = example.client.with_options(http_client=MeteredClient(transport=endless))
    monkeypatch.setattr(example, "client", client)
    run_id = example.tool_agent.max_cost_units(5_000).dispatch({"question": "Why?"})
    sandbox.run_until_idle()

    status = example.app.workflow_status(run_id)
    assert status.failure.limit == "max_cost_units"
    assert 1_000 < status.budget["cost_units"] <= 5_000
