"""A first app: plan a brief, research each topic at once, and sum up.

reins worker examples.research:app
reins workflow dispatch research_run --state '{"brief_id": 42}' --wait
"""

from typing import Any

from reins import Reins

app = Reins()


@app.step
def plan(state: dict[str, Any]) -> dict[str, Any]:
    return {"topics": state.get("topics", ["sources", "outline"])}


@app.step(cost_units=3)
async def research(state: dict[str, Any], item: str) -> str:
    """Your search or model call goes here."""
    return f"notes on {item} for brief {state['brief_id']}"


@app.step
def sum_up(state: dict[str, Any]) -> dict[str, Any]:
    return {"report": "\n".join(state["notes"])}


research_run = app.register(
    app.workflow("research_run")
    .version("research.v1")
    .max_transitions(20)
    .max_for_each_items(12)
    .max_state_bytes(32_768)
    .max_cost_units(40)
    .then(plan)
    .for_each("topics", research, "notes")
    .then(sum_up)
)
