"""The stand-in for a provider, behind the real SDK."""

import openai
import pytest

from reins.integrations.llm import MeteredClient, offline_model

from .sdks import QUESTION, held, holds, one_database, workflow_of


def sdk_saying(said):
    transport = offline_model(lambda request: said)
    return openai.OpenAI(api_key="-", http_client=MeteredClient(transport=transport))


@one_database
@pytest.mark.parametrize("said", [" It  depends. " * 50, [("look", {"at": 1}), ("look", {})]])
def test_it_says_the_same_for_the_same_cost_streamed_or_not(app, run, said):
    completions = sdk_saying(said).chat.completions
    fields = {"model": "gpt-4o", "messages": QUESTION, "max_tokens": 5}

    def ask_twice():
        with completions.stream(**fields) as stream:
            replies = stream.get_final_completion(), completions.create(**fields)
        messages = [reply.choices[0].message for reply in replies]
        return {
            "said": [m.content or [c.function.arguments for c in m.tool_calls] for m in messages]
        }

    status = run(workflow_of(app, ask_twice))

    assert status.state["said"] == [said if isinstance(said, str) else ['{"at": 1}', "{}"]] * 2
    streamed, whole = holds(app, status.id)
    assert streamed == whole == (whole[0], False)
    assert 0 < whole[0] < min(held(app, status.id))


@one_database
def test_it_names_what_it_answers(app, run):
    sdk = sdk_saying("Hello.")
    status = run(workflow_of(app, lambda: sdk.responses.create(model="gpt-4o", input="Hi")))

    assert "only chat completions" in status.failure.message
    assert holds(app, status.id) == [(0, False)]
