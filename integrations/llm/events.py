"""Finding the usage in a stream of server-sent events, as its bytes pass by."""

import re

from .bounds import Format, Json
from .usage import parsed

_EVENT_END = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_LONGEST_EVENT_END = 4
_USAGE = re.compile(rb'"usage"\s*:(?!\s*null)')
_LAST_EVENT = re.compile(rb'(?:^|[\r\n])data: ?\[DONE\]|"type"\s*:\s*"message_stop"')
_FINISH = re.compile(rb'"finish_reason"\s*:\s*"[^"]')
_LAST_RESPONSE_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class EventReader:
    """It does no I/O. Only events that mention usage are parsed."""

    def __init__(self, wire: Format, *, hides_usage: bool) -> None:
        self.is_complete = False
        """Whether no later event can add to the usage."""
        self._reply: Json = {}
        self._is_final = False
        self._has_counted = False
        """Whether an event has given the output so far, which the last event makes final."""
        self._has_finished = False
        """Whether a choice has given its reason to end."""
        self._has_content = False
        """Whether a message has had text, so that its count cannot be 0."""
        self._is_spoiled = False
        """Whether a count could not be read, and no later one stands for it."""
        self._wire = wire
        self._hides_usage = hides_usage
        self._buffer = bytearray()

    @property
    def reply(self) -> Json:
        """Shaped as a whole reply. Empty while the usage is only a running count."""
        return self._reply if self._is_final and not self._is_spoiled else {}

    def feed(self, data: bytes) -> bytes:
        """The whole events that have now come, for the caller."""
        buffer, start, events = self._buffer, 0, []
        searched = max(len(buffer) - _LONGEST_EVENT_END, 0)
        buffer += data
        for end in [found.end() for found in _EVENT_END.finditer(buffer, searched)]:
            events.append(self._read(bytes(buffer[start:end])))
            start = end
        del buffer[:start]
        return b"".join(events)

    def flush(self) -> bytes:
        rest, self._buffer = bytes(self._buffer), bytearray()
        return self._read(rest)

    def _read(self, event: bytes) -> bytes:
        self._has_finished = self._has_finished or bool(_FINISH.search(event))
        if not _USAGE.search(event):
            if _LAST_EVENT.search(event):
                self._is_final = self.is_complete = self._has_counted
            elif b'"choices"' in event:  # The output has grown since it was counted.
                self._has_counted, self._is_final = False, self._is_final and self._has_finished
            elif b'"content_block_delta"' in event:
                self._has_content = True
            return event
        lines = (line[5:] for line in event.splitlines() if line.startswith(b"data:"))
        data = parsed(b"\n".join(lines))
        if self._wire is Format.MESSAGES:
            self._read_message(data)
        elif self._wire is Format.RESPONSES:
            if data.get("type") in _LAST_RESPONSE_EVENTS and isinstance(data.get("response"), dict):
                self._reply, self._is_final, self.is_complete = data["response"], True, True
        elif isinstance(data.get("usage"), dict):
            self._read_chunk(data)
            # A caller that did not ask for this chunk may well read `choices[0]` of each.
            return b"" if self._hides_usage and data.get("choices") in (None, []) else event
        elif data.get("usage") or not data:
            self._is_spoiled = True
        return event

    def _read_chunk(self, chunk: Json) -> None:
        """Some servers put a running count in every chunk, or the total in the last with text."""
        self._reply, self._is_spoiled, choices = chunk, False, chunk.get("choices")
        self._has_counted = bool(chunk["usage"].get("completion_tokens"))
        if choices and isinstance(choices, list):
            self._is_final = self._has_counted and all(
                isinstance(choice, dict) and choice.get("finish_reason") for choice in choices
            )
        else:
            self._is_final = self._has_counted
            self.is_complete = self._has_counted and self._has_finished

    def _read_message(self, event: Json) -> None:
        """The start has the input, and each delta has whichever totals have changed."""
        is_start = event.get("type") == "message_start"
        holder = event.get("message") if is_start else event
        if not (isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict)):
            self._is_spoiled |= is_start or not event or "usage" in event
            return
        known = self._reply.get("usage", {})
        changed = {
            name: value
            for name, value in usage.items()
            if value is not None and (value or name not in known)
        }
        self._reply = {"usage": known | changed}
        if event.get("type") == "message_delta" and usage.get("output_tokens") is not None:
            self._has_counted = bool(usage["output_tokens"]) or not self._has_content
            delta = event.get("delta")
            has_stopped = isinstance(delta, dict) and bool(delta.get("stop_reason"))
            self._is_final = self.is_complete = has_stopped and self._has_counted
