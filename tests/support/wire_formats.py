"""The test provider's replies, whole and as events, in OpenAI's and Anthropic's formats."""

import json
import re


def _words(reply):
    return re.findall(r"\s*\S+\s*", reply.text)


def _calls(request, reply):
    for index, (name, arguments) in enumerate(reply.tool_calls):
        yield f"call_{request.number}_{index}", name, arguments


def _reported(reply, usage):
    return {} if reply.fault == "no_usage" else {"usage": usage}


def _openai_usage(request, reply, given, made):
    return _reported(
        reply,
        {
            f"{given}_tokens": request.input_tokens,
            f"{given}_tokens_details": {
                "cached_tokens": reply.cache_read_tokens,
                "cache_write_tokens": reply.cache_write_tokens,
            },
            f"{made}_tokens": request.output_tokens,
            f"{made}_tokens_details": {"reasoning_tokens": request.output_tokens // 2},
            "total_tokens": request.input_tokens + request.output_tokens,
        },
    )


def completion(request, reply):
    calls = [
        {"id": call, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for call, name, given in _calls(request, reply)
    ]
    message = {"content": None, "tool_calls": calls} if calls else {"content": reply.text}
    choice = {
        "message": {"role": "assistant"} | message,
        "finish_reason": "tool_calls" if calls else "stop",
    }
    return {
        "id": f"chatcmpl-{request.number}",
        "object": "chat.completion",
        "created": 1,
        "model": request.body["model"],
        "choices": [choice | {"index": index} for index in range(request.body.get("n", 1))],
    } | _openai_usage(request, reply, "prompt", "completion")


def completion_events(request, reply):
    whole = completion(request, reply) | {"object": "chat.completion.chunk"}
    usage, choice = whole.pop("usage", None), whole["choices"][0]
    calls = choice["message"].get("tool_calls", [])
    deltas = [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)]
    deltas = deltas or [{"content": word} for word in _words(reply)]
    for delta in [{"role": "assistant"}, *deltas, {}]:
        ending = None if delta else choice["finish_reason"]
        yield whole | {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}
    if usage and request.body.get("stream_options", {}).get("include_usage"):
        yield whole | {"choices": [], "usage": usage}
    yield "[DONE]"


def response(request, reply):
    calls = [
        {"type": "function_call", "id": f"fc_{call}", "call_id": call, "name": name}
        | {"arguments": json.dumps(given), "status": "completed"}
        for call, name, given in _calls(request, reply)
    ]
    text = {"type": "output_text", "text": reply.text, "annotations": []}
    said = {"type": "message", "id": f"msg_{request.number}", "role": "assistant"}
    return {
        "id": f"resp_{request.number}",
        "object": "response",
        "created_at": 1,
        "model": request.body["model"],
        "status": "completed",
        "output": calls or [said | {"status": "completed", "content": [text]}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    } | _openai_usage(request, reply, "input", "output")


def response_events(request, reply):
    whole = response(request, reply)
    events = [
        ("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})
    ]
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part, place = item["content"][0], place | {"content_index": 0}
            events.append(("output_item.added", place | {"item": item | {"content": []}}))
            events.append(("content_part.added", place | {"part": part | {"text": ""}}))
            place |= {"logprobs": []}
            events += [("output_text.delta", place | {"delta": word}) for word in _words(reply)]
            events.append(("output_text.done", place | {"text": reply.text}))
            events.append(("content_part.done", place | {"part": part}))
        else:
            events.append(("output_item.added", place | {"item": item | {"arguments": ""}}))
            events.append(("function_call_arguments.delta", place | {"delta": item["arguments"]}))
        events.append(("output_item.done", place | {"item": item}))
    for number, (kind, fields) in enumerate([*events, ("completed", {"response": whole})]):
        yield {"type": f"response.{kind}", "sequence_number": number} | fields


def embeddings(request, reply):
    usage = {"prompt_tokens": request.input_tokens, "total_tokens": request.input_tokens}
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    return {"object": "list", "model": request.body["model"], "data": data} | _reported(
        reply, usage
    )


def message(request, reply):
    calls = [
        {"type": "tool_use", "id": call, "name": name, "input": given}
        for call, name, given in _calls(request, reply)
    ]
    usage = {
        "input_tokens": request.input_tokens - reply.cache_read_tokens - reply.cache_write_tokens,
        "cache_read_input_tokens": reply.cache_read_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
        "output_tokens": request.output_tokens,
    }
    return {
        "id": f"msg_{request.number}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": calls or [{"type": "text", "text": reply.text}],
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
    } | _reported(reply, usage)


def message_events(request, reply):
    whole = message(request, reply)
    begun = whole | {"content": [], "stop_reason": None}
    begun |= _reported(reply, whole.get("usage", {}) | {"output_tokens": 1})
    yield {"type": "message_start", "message": begun}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in _words(reply)]
        else:
            empty = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}}
    yield ending | _reported(reply, {"input_tokens": None, "output_tokens": request.output_tokens})
    yield {"type": "message_stop"}


WHOLE = {
    "completions": completion,
    "responses": response,
    "embeddings": embeddings,
    "messages": message,
}
STREAMED = {
    "completions": completion_events,
    "responses": response_events,
    "messages": message_events,
}
