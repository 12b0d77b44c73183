"""Whatever a server answers is either read, or charged in full as an estimate."""

import gzip
import json
import zlib
from contextlib import suppress

import httpx2
import pytest
from genai_prices import Usage, calc_price, data

from reins import CallRefusedError, usd
from reins.integrations.llm import Price

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}
WORD = {"choices": [{"delta": {"content": 'é "usage": {} data: [DONE]'}}], "usage": None}
LAST = {"choices": [], "usage": USAGE}
START = {"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}}
TEXT = {"type": "content_block_delta", "delta": {"text": "Hello"}}


def delta(stop_reason, **usage):
    return {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}


def events(*each, end="\n"):
    texts = (event if isinstance(event, str) else json.dumps(event) for event in each)
    return "".join(f"data: {text}{end}{end}" for text in texts).encode()


def in_pieces(content, length=1 << 16, kind="text/event-stream", **headers):
    pieces = (content[start : start + length] for start in range(0, len(content), length))
    return httpx2.Response(200, content=pieces, headers={"content-type": kind} | headers)


@pytest.fixture
def cost(post):
    """What a reply is settled for, or None if it is estimated."""

    def cost(reply, path=CHAT, **fields):
        response = reply if isinstance(reply, httpx2.Response) else httpx2.Response(200, json=reply)
        seen = post(path, {"model": "own"} | fields, response, prices={"own": Price(1, 2)})
        assert not seen.spent.estimated or seen.spent.cost_units == seen.held
        return None if seen.spent.estimated else seen.spent.cost_units

    return cost


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (USAGE, 20),
        (USAGE | {"prompt_tokens": 10.0, "prompt_tokens_details": None}, 20),
        (USAGE | {"prompt_tokens_details": {"cached_tokens": 8}}, 20),
        (USAGE | {"completion_tokens_details": {"reasoning_tokens": 4}}, 20),
        (USAGE | {"total_tokens": 115}, 220),
        (USAGE | {"completion_tokens": 10**6}, 2_000_010),
        *((USAGE | {"completion_tokens": odd}, None) for odd in (None, -1, 1.5, "5", True, 10**30)),
        (USAGE | {"prompt_tokens_details": {"cached_tokens": []}}, None),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 0, "completion_tokens": 5}, None),
        ({"prompt_tokens": 10, "completion_tokens": 0}, 10),
        (USAGE | {"completion_tokens_details": {"reasoning_tokens": 6}}, None),
        (USAGE | {"completion_tokens_details": {"reasoning_tokens": 6}, "total_tokens": 21}, 32),
        (USAGE | {"prompt_tokens_details": "many"}, None),
        *((odd, None) for odd in ({}, [], "free", None)),
    ],
)
def test_odd_usage(cost, usage, expected):
    assert cost({"usage": usage}) == expected


def test_a_count_that_the_rest_of_the_reply_belies_is_not_taken(cost):
    said = {"choices": [{"message": {"content": "Hello"}}]}

    assert cost(said | {"usage": USAGE | {"completion_tokens": 0}}) is None
    assert cost({"usage": {"prompt_tokens": 1, "total_tokens": 9}}, "/v1/embeddings") == 9


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", b"\xff\xfe\0", b"[1]", b'{"usage": {"prompt_tokens": NaN}}', b"[" * 100_000],
    ids=lambda content: repr(content[:10]),
)
def test_a_malformed_reply_is_estimated(cost, content):
    assert cost(in_pieces(content, kind="application/json")) is None
    assert cost(in_pieces(b'data: {"usage": {' + content + b"\n\n"), stream=True) is None


@pytest.mark.parametrize(
    ("path", "model", "reply", "expected"),
    [
        (
            CHAT,
            "gpt-4o",
            {"service_tier": "priority", "usage": {"prompt_tokens": 100, "completion_tokens": 10}},
            425 + 170,
        ),
        (CHAT, "gpt-6.1-sol-healthcare", {"service_tier": "priority", "usage": USAGE}, 40 + 100),
        (
            RESPONSES,
            "gpt-4o",
            {
                "output": [{"type": "web_search_call"}] * 2,
                "usage": {"input_tokens": 100, "output_tokens": 10},
            },
            250 + 100 + 20_000,
        ),
        (
            MESSAGES,
            "claude-haiku-4-5",
            {
                "usage": {
                    "input_tokens": 100,
                    "output_tokens": 10,
                    "cache_read_input_tokens": 1_000,
                    "cache_creation_input_tokens": 300,
                    "cache_creation": {
                        "ephemeral_5m_input_tokens": 200,
                        "ephemeral_1h_input_tokens": 100,
                    },
                    "server_tool_use": {"web_search_requests": 1},
                    "iterations": [{"type": "compaction", "input_tokens": 7, "output_tokens": 1}],
                }
            },
            100 + 50 + 100 + 250 + 200 + 10_000 + 12,
        ),
        (
            MESSAGES,
            "claude-haiku-4-5",
            {"usage": {"input_tokens": 1, "output_tokens": 1, "iterations": [{"type": "advisor"}]}},
            None,
        ),
        (CHAT, "gpt-4o", {"usage": USAGE | {"prompt_tokens_details": {"cached_tokens": 11}}}, None),
    ],
)
def test_tiers_caches_and_fees_are_priced(cost, path, model, reply, expected):
    assert cost(reply, path, model=model) == expected


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"prompt_tokens": 1_100}, 100 + 1_250),
        ({"prompt_tokens": 100}, 100 + 1_250),
        ({"prompt_tokens": 2_000, "total_tokens": 3_000}, 2_000 + 1_250),
        ({"prompt_tokens": 3_100, "cache_read_input_tokens": 2_000}, 100 + 200 + 1_250),
        ({"prompt_tokens": 100, "cache_read_input_tokens": 2_000}, 100 + 200 + 1_250),
        ({"prompt_tokens": 2_100, "prompt_tokens_details": {"cached_tokens": 2_000}}, 1_550),
        ({"prompt_tokens": 1_100, "prompt_tokens_details": {"cache_write_tokens": 1_000}}, 1_350),
        ({"prompt_tokens": 1_100, "cache_creation": {"ephemeral_1h_input_tokens": 400}}, 1_650),
        ({"prompt_tokens": 1_100, "cache_creation": {"ephemeral_1h_input_tokens": 1_001}}, None),
    ],
)
def test_a_gateway_may_count_claudes_cache_in_anthropics_fields(cost, counts, expected):
    usage = {"completion_tokens": 0, "cache_creation_input_tokens": 1_000} | counts

    assert cost({"usage": usage}, model="claude-haiku-4-5") == expected


@pytest.mark.parametrize(
    ("model", "tokens", "long", "expected"),
    [
        ("gpt-6-sol", 1_000, 400, 600 * 2.5 + 400 * 5),
        ("gpt-6-sol", 301_000, 400, 300_000 * 4 + 600 * 5 + 400 * 10),
        ("gpt-6-sol", 1_000, "400", None),
        ("own", 1_000, 400, 1_000),
    ],
)
def test_openais_cache_of_12_hours_is_dearer_to_write(cost, model, tokens, long, expected):
    details = {"cache_write_tokens": 1_000, "cache_write_tokens_details": {"ttl_12h_tokens": long}}
    reply = {"usage": {"input_tokens": tokens, "output_tokens": 0, "input_tokens_details": details}}

    assert cost(reply, RESPONSES, model=model, prompt_cache_options={"ttl": "12h"}) == expected


def test_each_listed_model_of_both_makers_costs_what_the_list_works_out(cost):
    details = {"prompt_tokens_details": {"cached_tokens": 333}}
    reply = {"usage": {"prompt_tokens": 1_001, "completion_tokens": 77} | details}
    usage, compared = Usage(input_tokens=1_001, cache_read_tokens=333, output_tokens=77), 0
    for maker in (each for each in data.providers if each.id in ("openai", "anthropic")):
        for model in maker.models:
            with suppress(CallRefusedError):
                charged = cost(reply, model=model.id)
                assert charged == usd(calc_price(usage, model.id, provider_id=maker.id).total_price)
                compared += 1

    assert compared > 80


@pytest.mark.parametrize(
    ("status", "expected"), [(400, 0), (499, 0), (503, 0), (529, 0), (500, None), (504, None)]
)
def test_only_some_errors_are_known_to_be_free(cost, status, expected):
    assert cost(httpx2.Response(status, text="No.")) == expected


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("length", [1, 7, 1_000])
def test_events_pass_unchanged_however_they_are_split(post, end, length):
    content = f": ping{end}{end}".encode() + events(WORD, WORD, LAST, "[DONE]", end=end)
    body = {"model": "gpt-4o", "stream": True, "stream_options": {"include_usage": True}}
    seen = post(CHAT, body, in_pieces(content, length))

    assert (seen.response.content, seen.spent.cost_units) == (content, 75)


@pytest.mark.parametrize(
    ("name", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_compressed_replies_are_read(cost, post, name, compress):
    encoding = {"content-encoding": name}
    whole, streamed = compress(json.dumps(LAST).encode()), compress(events(WORD, LAST, "[DONE]"))
    seen = post(CHAT, {"model": "gpt-4o", "stream": True}, in_pieces(streamed, 9, **encoding))

    assert cost(in_pieces(whole, 9, "application/json", **encoding)) == 20
    assert (seen.response.content, seen.spent.cost_units) == (events(WORD, "[DONE]"), 75)


def test_a_huge_event_in_small_pieces_is_read(cost):
    huge = {"choices": [{"delta": {"content": "x" * 4_000_000}, "finish_reason": "stop"}]}

    assert cost(in_pieces(events(huge | {"usage": USAGE}), 1_000), stream=True) == 20


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        (CHAT, events(WORD, LAST).rstrip(), 20),
        (CHAT, b'data: {"usage":\ndata: ' + json.dumps(USAGE).encode() + b"}\n\n", 20),
        (CHAT, events(WORD | {"usage": USAGE}, "[DONE]"), 20),
        (CHAT, events(WORD | {"usage": USAGE}), None),
        (CHAT, events({"usage": USAGE | {"completion_tokens": 0}}, WORD), None),
        (CHAT, events({"usage": USAGE | {"completion_tokens": 0}}, WORD, "[DONE]"), None),
        (CHAT, events(WORD, {"error": {"message": "Overloaded"}}), None),
        (MESSAGES, events(START, delta("end_turn", output_tokens=5)), 20),
        (MESSAGES, events(START, delta("end_turn", input_tokens=0, output_tokens=5)), 20),
        (MESSAGES, events(START, delta("end_turn", input_tokens=30, output_tokens=5)), 40),
        (MESSAGES, events(START, delta(None, output_tokens=5)), None),
        (MESSAGES, events(START, {"type": "message_stop"}), None),
        (MESSAGES, events(START, TEXT, delta("end_turn", output_tokens=0)), None),
        (MESSAGES, events(START, delta("end_turn", output_tokens=0)), 12),
        (CHAT, events(WORD | {"usage": USAGE}, '{"usage": {"prompt_tok', "[DONE]"), None),
        (CHAT, events(LAST, WORD), None),
        (CHAT, events(LAST, WORD, {"usage": USAGE | {"completion_tokens": 50}}, "[DONE]"), 110),
    ],
    ids=range(17),
)
def test_only_a_streams_final_count_settles_it(cost, path, content, expected):
    assert cost(in_pieces(content, 20), path, stream=True) == expected


@pytest.mark.parametrize(("kind", "expected"), [("incomplete", 20), ("in_progress", None)])
def test_a_response_is_settled_however_it_ends(cost, kind, expected):
    usage = {"input_tokens": 10, "output_tokens": 5}
    content = events({"type": f"response.{kind}", "response": {"usage": usage}})

    assert cost(in_pieces(content), RESPONSES, stream=True) == expected


def test_a_server_that_ignores_the_wish_for_a_stream_is_read(cost):
    assert cost(LAST, stream=True) == 20
