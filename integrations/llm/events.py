"""Finding the usage in a stream of server-sent events, as its bytes pass by."""

import re

from .bounds import Format, Json
from .usage import parsed

_EVENT_END = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_LONGEST_EVENT_END = 4
_USAGE = re.compile(rb'"usage"\s*:(?!\s*null)')
_LAST_EVENT = re.compile(rb'(?:^|[\r\n])data: ?\[DONE\]|"type"\s*:\s*"message_stop"')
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
        self._wire = wire
        self._hides_usage = hides_usage
        self._buffer = bytearray()

    @property
    def reply(self) -> Json:
        """Shaped as a whole reply. Empty while the usage is only a running count."""
        return self._reply if self._is_final else {}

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
        if not _USAGE.search(event):
            if _LAST_EVENT.search(event):
                self._is_final = self.is_complete = self._has_counted
            elif b'"choices"' in event:  # The output has grown since it was counted.
                self._has_counted = False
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
        return event

    def _read_chunk(self, chunk: Json) -> None:
        """Some servers put a running count in every chunk, or the total in the last with text."""
        self._reply, self._has_counted, choices = chunk, True, chunk.get("choices")
        if choices and isinstance(choices, list):
            self._is_final = all(
                isinstance(choice, dict) and choice.get("finish_reason") for choice in choices
            )
        else:
            self._is_final = self.is_complete = bool(chunk["usage"].get("completion_tokens"))

    def _read_message(self, event: Json) -> None:
        """The start has the input, and each delta has whichever totals have changed."""
        is_start = event.get("type") == "message_start"
        holder = event.get("message") if is_start else event
        if not (isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict)):
            return
        known = self._reply.get("usage", {})
        changed = {
            name: value
            for name, value in usage.items()
            if value is not None and (value or name not in known)
        }
        self._reply = {"usage": known | changed}
        if event.get("type") == "message_delta" and usage.get("output_tokens") is not None:
            delta, self._has_counted = event.get("delta"), True
            has_stopped = isinstance(delta, dict) and bool(delta.get("stop_reason"))
            self._is_final = self.is_complete = has_stopped
