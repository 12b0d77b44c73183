import ssl

import openai
import pytest

from reins.integrations.llm import AsyncMeteredClient
from support.provider import Provider, Reply

on_both_databases = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


def using(*rounds, text="All is done."):
    """An answer that makes each round's tool calls together, and then says the text."""

    def answer(request):
        done = len(request.tool_results)
        for calls in rounds:
            if (done := done - len(calls)) < 0:
                return Reply(tool_calls=calls)
        return Reply(text=text)

    return answer


@pytest.fixture
def url(request):
    """Most of these tests are of what a library does, which no database can change."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def client(provider):
    metered = AsyncMeteredClient(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    return openai.AsyncOpenAI(
        base_url=provider.openai_url, api_key="none", http_client=metered, max_retries=0
    )


@pytest.fixture
def steps(app):
    """The names of a run's completed steps."""
    return lambda run_id: [e.step for e in app.history(run_id) if e.type == "StepCompleted"]
