"""What a request is held at, and which requests are refused. A mock stands in for the network."""

import json
import math

import pytest

from reins import ArgumentError, CallRefusedError
from reins.integrations.llm import AsyncMeteredClient, MeteredClient, Price

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
OWN = {"prices": {"own": Price(input=1, output=2)}}
HELLO = [{"role": "user", "content": "Héllo"}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 50_000}}


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


def size(seen):
    return len(seen.sent.content)


@pytest.mark.parametrize(
    ("path", "fields", "output_tokens"),
    [
        (CHAT, {"max_tokens": 10}, 10),
        (CHAT, {"max_completion_tokens": 10, "n": 3}, 30),
        (CHAT, {"max_tokens": 10, "max_completion_tokens": 20}, 20),
        (CHAT, {"max_tokens": 10, "n_predict": 50}, 50),
        (CHAT, {"max_tokens": 10, "prediction": {"content": "abc"}}, 28),
        (RESPONSES, {"max_output_tokens": 10}, 10),
        (MESSAGES, {"max_tokens": 0}, 0),
        ("/embeddings", {"input": [[1, 2], [3]]}, 0),
    ],
)
def test_a_hold_is_a_token_a_byte_and_the_cap_for_each_choice(post, path, fields, output_tokens):
    content = json.dumps({"model": "own", "messages": HELLO} | fields).encode()
    seen = post(path, content, **OWN)

    assert (seen.sent.content, seen.held) == (content, len(content) + 2 * output_tokens)


@pytest.mark.parametrize(
    ("path", "model", "field"),
    [
        (CHAT, "own", "max_tokens"),
        (CHAT, "gpt-5", "max_completion_tokens"),
        (RESPONSES, "gpt-5", "max_output_tokens"),
        (MESSAGES, "own", "max_tokens"),
    ],
)
def test_a_request_with_no_cap_is_given_one_by_the_name_its_server_knows(post, path, model, field):
    body = {
        "model": model,
        "messages": [{"role": "user", "content": "é \ud800"}],
        "max_tokens": None,
    }
    sent = post(path, json.dumps(body).encode(), **OWN).sent

    assert json.loads(sent.content) == body | {field: 4_096}
    assert int(sent.headers["content-length"]) == len(sent.content)
    assert (
        json.loads(post(path, {"model": model}, max_output_tokens=7, **OWN).sent.content)[field]
        == 7
    )


@pytest.mark.parametrize(
    ("path", "fields", "input_rate", "output_rate"),
    [
        (CHAT, {"model": "gpt-4o"}, 2.5, 10),
        (CHAT, {"model": "gpt-4o", "service_tier": "priority"}, 4.25, 17),
        (CHAT, {"model": "gpt-4o", "service_tier": "auto"}, 4.25, 17),
        (CHAT, {"model": "gpt-6.1-sol-healthcare", "service_tier": "priority"}, 4, 20),
        (CHAT, {"model": "gpt-5", "service_tier": "flex"}, 1.25, 10),
        (CHAT, {"model": "gpt-5.4", "user": "x" * 272_000}, 5, 22.5),
        (MESSAGES, {"model": "claude-haiku-4-5"}, 1.25, 5),
        (MESSAGES, {"model": "claude-haiku-4-5", "cache_control": {"ttl": "1h"}}, 2, 5),
        (CHAT, {"model": "gpt-6-sol"}, 2.5, 10),
        (CHAT, {"model": "gpt-6-sol", "prompt_cache_options": {"ttl": "12h"}}, 5, 10),
    ],
)
def test_a_hold_is_at_the_dearest_rate_that_can_apply(post, path, fields, input_rate, output_rate):
    seen = post(path, fields | {"max_tokens": 100})

    assert seen.held == math.ceil(size(seen) * input_rate + 100 * output_rate)


def test_a_cap_that_only_one_server_knows_is_given_by_its_usual_name_too(post):
    sent = post(CHAT, {"model": "gpt-4o-mini", "messages": [], "n_predict": 50}).sent

    assert json.loads(sent.content)["max_completion_tokens"] == 50


@pytest.mark.parametrize(("path", "model"), [(MESSAGES, "own"), (CHAT, "anthropic/claude-next")])
def test_anthropics_hidden_prompt_for_tools_is_held(post, path, model):
    seen = post(path, {"model": model, "tools": [{"name": "f"}]}, prices={model: Price(1, 0)})

    assert seen.held == size(seen) + 1_000


def test_a_price_wins_over_the_list_and_its_cache_rate_counts(post):
    prices = {"gpt-4o": Price("0.5", 0, cache_write=3)}
    seen = post(CHAT, {"model": "gpt-4o"}, prices=prices)

    assert seen.held == 3 * size(seen)


def test_a_known_host_has_its_own_prices_and_no_others(post):
    body = {"model": "gpt-4o"}
    assert post(CHAT, body, host="api.openai.com").held

    with pytest.raises(CallRefusedError, match="No price is known"):
        post(CHAT, body, host="api.groq.com")


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"messages": said(IMAGE)}),
        (CHAT, {"messages": said({"type": "file", "file": {"file_id": "f"}})}),
        (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}),
        (CHAT, {"messages": said({"type": "yet_to_be_invented"})}),
        (CHAT, {"extra_body": {"google": {"cached_content": "cachedContents/1"}}}),
        (CHAT, {"google": {"cachedContent": "cachedContents/1"}}),
        (CHAT, {"cached_content": "cachedContents/1"}),
        (RESPONSES, {"previous_response_id": "resp_1"}),
        (RESPONSES, {"conversation": "conv_1"}),
        (RESPONSES, {"input": [{"id": "msg_1"}]}),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
        (
            RESPONSES,
            {"input": [{"type": "function_call_output", "output": [{"type": "input_file"}]}]},
        ),
        (MESSAGES, {"messages": said({"type": "tool_result", "content": [{"type": "image"}]})}),
        (MESSAGES, {"messages": said({"type": "document", "source": {"type": "url"}})}),
        (MESSAGES, {"tools": [{"type": "bash_20250124"}]}),
    ],
)
def test_input_that_the_body_does_not_bound_is_held_at_a_window(post, path, fields):
    free_output = {"prices": dict.fromkeys(("own", "gpt-4o"), Price(1, 0))}

    assert post(path, fields | {"model": "gpt-4o"}, **free_output).held == 128_000
    assert (
        post(path, fields | {"model": "own"}, max_input_tokens=2_000, **free_output).held == 2_000
    )
    with pytest.raises(CallRefusedError, match="max_input_tokens="):
        post(path, fields | {"model": "own"}, **free_output)


def test_text_beside_an_image_is_never_held_at_less_than_its_length(post):
    body = {"model": "own", "messages": said(IMAGE, {"type": "text", "text": "a " * 4_000})}

    assert 8_000 < post(CHAT, body, max_input_tokens=100, max_output_tokens=1, **OWN).held < 9_000


def test_what_only_looks_like_an_image_is_text(post):
    call = {"type": "tool_use", "input": {"content": [{"type": "image"}]}}
    seen = post(MESSAGES, {"model": "own", "max_tokens": 0, "messages": said(call)}, **OWN)

    assert seen.held == size(seen)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"web_search_options": {}}),
        (CHAT, {"tools": [{"googleSearch": {}}]}),
        (CHAT, {"model": "gpt-4o-search-preview"}),
        (RESPONSES, {"tools": [{"type": "web_search"}]}),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        (RESPONSES, {"context_management": [{"type": "compaction"}]}),
        (RESPONSES, {"multi_agent": {"enabled": True}}),
        (RESPONSES, {"reasoning": {"mode": "pro"}}),
        (MESSAGES, {"tools": [{"type": "code_execution_20250825"}]}),
        (MESSAGES, {"mcp_servers": [{"name": "m"}]}),
    ],
)
def test_what_nothing_bounds_is_refused_unless_an_extra_hold_is_given(post, path, fields):
    body, free = {"model": "own"} | fields, Price(0, 0)
    prices = {body["model"]: free, "plain": free}
    with pytest.raises(CallRefusedError, match="extra_hold="):
        post(path, body, prices=prices)

    assert post(path, body, prices=prices, extra_hold=500).held == 500
    assert post(path, {"model": "plain"}, prices=prices, extra_hold=500).held == 0


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"\xff", "not JSON"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
        ({"model": ["own"]}, "names a model"),
        ({"model": "unheard-of"}, "No price is known"),
        ({"model": "text-embedding-3-small"}, "No price is known"),
        ({"model": "claude-haiku-4-5\0"}, "NUL"),
        ({"model": "own", "max_tokens": -1}, "max_tokens must be"),
        ({"model": "own", "max_tokens": 0}, "max_tokens must be"),
        ({"model": "own", "n": "2"}, "n must be"),
        ({"model": "own", "max_tokens": 10**60}, "No hold can be placed"),
    ],
)
def test_a_body_that_cannot_be_priced_is_refused(post, body, complaint):
    with pytest.raises(CallRefusedError, match=complaint):
        post(CHAT, body, **OWN)


@pytest.mark.parametrize("value", [None, 7, "x", [[]], {"type": {}}, [{"type": [], "tool": 1}]])
def test_fields_of_the_wrong_shape_are_left_for_the_provider_to_judge(post, value):
    names = (
        "messages",
        "tools",
        "system",
        "stream",
        "stream_options",
        "service_tier",
        "modalities",
    )
    body = {"model": "gpt-4o"} | dict.fromkeys(names, value)

    assert post(CHAT, body, extra_hold=1).spent.cost_units == 0


@pytest.mark.parametrize(
    ("method", "path", "entry"),
    [
        ("POST", "/v1/images/generations", "/v1/images/generations"),
        ("POST", "/v1/messages/count_tokens", "/messages/count_tokens"),
        ("POST", "/v1/completions", "completions"),
        ("DELETE", "/v1/files/file-1", "/files/*"),
    ],
)
def test_any_other_request_is_refused_unless_its_path_is_unmetered(post, method, path, entry):
    with pytest.raises(CallRefusedError, match="unmetered="):
        post(path, {"model": "gpt-4o"}, method=method, unmetered=["/other"])

    seen = post(path, {"model": "gpt-4o"}, method=method, unmetered=[entry])
    assert (seen.sent.url.path, seen.held) == (path, None)


def test_no_pattern_lets_a_model_call_go_unmetered(post):
    assert post(CHAT, {"model": "gpt-4o"}, unmetered=["/completions", "*"]).held


@pytest.mark.parametrize("kind", [MeteredClient, AsyncMeteredClient])
@pytest.mark.parametrize(
    "option",
    [
        {"prices": {"own": (1, 2)}},
        {"max_output_tokens": None},
        {"max_input_tokens": 0},
        {"extra_hold": 0.05},
        {"unmetered": "/files"},
    ],
    ids=lambda option: next(iter(option)),
)
def test_a_wrong_option_is_named(kind, option):
    with pytest.raises(ArgumentError, match=next(iter(option))):
        kind(**option)


@pytest.mark.parametrize("rate", ["1250.5", " $1,250.50 ", "1250.50 USD", 1.2505e3])
def test_a_price_may_be_spelt_as_any_amount_of_dollars(post, rate):
    body = {"model": "own", "max_tokens": 2}

    assert post("/v1/chat/completions", body, prices={"own": Price(0, rate)}).held == 2501


@pytest.mark.parametrize("rate", [None, -1, math.nan, math.inf, True, "cheap"])
def test_a_wrong_price_is_named(rate):
    with pytest.raises(ArgumentError, match="A Price's input"):
        Price(rate, 1)
