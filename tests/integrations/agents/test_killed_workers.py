"""A worker process is killed in the middle of an agent, and in the middle of an agent in a tool."""

from collections import Counter

import pytest

from reins import Worker
from support.processes import Deployment
from support.provider import Reply
from support.waiting import eventually

from .conftest import on_both_databases, using

SOURCE = """
import ssl
import openai
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from reins.integrations.llm import AsyncMeteredClient
from reins.integrations.pydantic_ai import ReinsDurability

metered = AsyncMeteredClient(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
client = openai.AsyncOpenAI(base_url={url!r}, api_key="none", http_client=metered)
model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client))
agent, helper = (Agent(model, name=name, capabilities=[ReinsDurability(app)]) for name in "ab")

@agent.tool_plain
@helper.tool_plain
def dig(place: str):
    note(place)

@agent.tool_plain
async def delegate():
    return (await helper.run("inner")).output

@app.workflow("support").as_code
async def support(run, state):
    return {{"answer": (await agent.run("outer")).output}}
"""

ANSWERS = {
    "outer": using([("dig", {"place": "here"}), ("dig", {"place": "there"})], [("delegate", {})]),
    "inner": using([("dig", {"place": "inside"})]),
}


@pytest.mark.slow
@on_both_databases
def test_no_finished_call_is_made_again(url, tmp_path, provider):
    def answer(request):
        if request.number == 3:
            return Reply(fault="hang")
        return ANSWERS[request.messages[0]["content"]](request)

    provider.answer = answer
    with Deployment(tmp_path, url, SOURCE.format(url=provider.openai_url)) as deployment:
        app, run_id = deployment.app, deployment.module.support.dispatch()
        worker = deployment.worker(lease_seconds=1)
        eventually(lambda: len(provider.requests) == 4, 60)
        worker.kill()
        with Worker(app):
            assert app.result(run_id, 60) == {"answer": "All is done."}

        assert sorted(text for _, text in deployment.notes()) == ["here", "inside", "there"]
        asked = Counter((r.messages[0]["content"], len(r.tool_results)) for r in provider.requests)
        assert [key for key, count in asked.items() if count > 1] == [("inner", 1)]
        (estimated,) = app.charges(run_id=run_id, estimated=True)
        app.correct_charge(estimated.id, provider.requests[3].cost)
        assert sum(charge.cost_units for charge in app.charges(run_id=run_id)) == provider.billed
