"""A model provider on loopback, for the real `openai` and `anthropic` packages.

It serves chat completions, responses, embeddings and messages, streamed or not, and keeps its own
bill, with arithmetic of its own. `answer` decides what it does with each request.
"""

import json
import math
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import wire_formats

RATES = {  # Dollars per million tokens: input, output, cache reads and cache writes.
    "test-model": ("1", "2", "1", "1"),
    "gpt-4o-mini": ("0.15", "0.6", "0.075", "0.15"),
    "text-embedding-3-small": ("0.02", "0", "0", "0"),
    "claude-haiku-4-5": ("1", "5", "0.1", "1.25"),
}


@dataclass
class Reply:
    text: str = "Hello there, how are you?"
    tool_calls: list[tuple[str, dict]] = field(default_factory=list)
    """Names and arguments. With any, there is no text."""
    status: int = 200
    """Of errors, it bills only a 500."""
    fault: str | None = None
    """One of `hang` before it answers, `stall` or `cut` halfway through, and `no_usage`."""
    input_tokens: int | None = None
    """By default one for four bytes of the body. It includes the cache's."""
    output_tokens: int | None = None
    """By default one a word. It never passes the request's cap."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    on_event: Callable[[int], object] | None = None
    """Called before each event of a stream is sent, with its number."""


@dataclass
class Request:
    number: int
    path: str
    headers: dict[str, str]
    body: dict
    size: int
    cost: int = 0
    """In millionths of a dollar, rounded up."""
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def format(self):
        return self.path.partition("?")[0].rpartition("/")[2]

    @property
    def messages(self):
        given = self.body.get("messages") or self.body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def tool_results(self):
        """What the conversation's tool calls have returned so far, as text."""
        results = []
        for message in self.messages:
            if message.get("role") == "tool":
                results.append(message["content"])
            elif message.get("type") == "function_call_output":
                results.append(message["output"])
            elif isinstance(message.get("content"), list):
                blocks = message["content"]
                results += [each["content"] for each in blocks if each["type"] == "tool_result"]
        return [each if isinstance(each, str) else each[0]["text"] for each in results]

    @property
    def output_cap(self):
        names = ("max_completion_tokens", "max_output_tokens", "max_tokens")
        return next((self.body[name] for name in names if self.body.get(name)), math.inf)


class Provider:
    def __init__(self, answer: Callable[[Request], Reply] = lambda request: Reply()):
        self.answer = answer
        self.script: list[Reply] = []
        """Used up first, one for each request."""
        self.requests: list[Request] = []
        self.released = threading.Event()
        """Ends every hang and stall."""
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.anthropic_url = f"http://127.0.0.1:{self._server.server_port}"
        self.openai_url = f"{self.anthropic_url}/v1"

    @property
    def billed(self):
        return sum(request.cost for request in self.requests)

    def __enter__(self):
        threading.Thread(target=self._serve, name="provider", daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.released.set()
        self._server.is_closing = True
        socket.create_connection(self._server.server_address).close()

    def _serve(self):
        with self._server:
            while not self._server.is_closing:
                self._server.handle_request()

    def take(self, path, headers, content):
        """A request is billed before any of its answer is sent."""
        is_json = "json" in headers.get("content-type", "")
        with self._lock:
            body = json.loads(content) if is_json and content else {}
            self.requests.append(
                request := Request(len(self.requests), path, headers, body, len(content))
            )
            scripted = self.script.pop(0) if self.script else None
        if request.format not in wire_formats.WHOLE or "model" not in body:
            return request, None
        reply = scripted or self.answer(request)
        if reply.status in (200, 500):
            _bill(request, reply)
        return request, reply


def _bill(request, reply):
    words = len(reply.text.split()) + 10 * len(reply.tool_calls)
    each = min(words if reply.output_tokens is None else reply.output_tokens, request.output_cap)
    request.output_tokens = 0 if request.format == "embeddings" else each * request.body.get("n", 1)
    request.input_tokens = reply.input_tokens or math.ceil(request.size / 4)
    cached = reply.cache_read_tokens, reply.cache_write_tokens
    counts = request.input_tokens - sum(cached), request.output_tokens, *cached
    rates = RATES.get(request.body["model"], RATES["test-model"])
    request.cost = math.ceil(sum(Fraction(r) * n for r, n in zip(rates, counts, strict=True)))


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    is_closing = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        provider, size = self.server.provider, int(self.headers.get("content-length", 0))
        if len(content := self.rfile.read(size)) < size:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        request, reply = provider.take(self.path, headers, content)
        if reply is None:
            self._send_whole(200, {"object": "list", "data": [], "input_tokens": 1})
        elif reply.fault == "hang":
            provider.released.wait()
            raise ConnectionError
        elif reply.status != 200:
            error = {"type": "error", "error": {"type": "api_error", "message": "As scripted."}}
            self._send_whole(reply.status, error)
        elif request.body.get("stream"):
            self._send_events(wire_formats.STREAMED[request.format](request, reply), reply)
        else:
            self._send_whole(200, wire_formats.WHOLE[request.format](request, reply), reply.fault)

    do_GET = do_DELETE = do_POST  # noqa: N815

    def _send_whole(self, status, body, fault=None):
        content = json.dumps(body).encode()
        self._begin(status, "application/json", "content-length", len(content))
        if fault in ("cut", "stall"):
            self.wfile.write(content[: len(content) // 2])
            self._break_off(fault)
        self.wfile.write(content)

    def _send_events(self, events, reply):
        events = list(events)
        self._begin(200, "text/event-stream", "transfer-encoding", "chunked")
        for number, event in enumerate(events):
            if reply.fault in ("cut", "stall") and number == len(events) // 2:
                self._break_off(reply.fault)
            if reply.on_event:
                reply.on_event(number)
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
            end = "0\r\n\r\n" if number == len(events) - 1 else ""
            self.wfile.write(f"{len(data):x}\r\n{data}\r\n{end}".encode())

    def _begin(self, status, kind, framing, value):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("retry-after-ms", "1")
        self.send_header(framing, str(value))
        self.end_headers()

    def _break_off(self, fault):
        if fault == "stall":
            self.server.provider.released.wait()
        raise ConnectionError
