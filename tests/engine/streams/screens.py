"""What a reader who obeys resets would be showing."""

import threading

from support.waiting import eventually


def text_of(chunks):
    shown = []
    for chunk in chunks:
        if chunk.kind == "data":
            shown.append(chunk)
        elif chunk.kind == "reset":
            shown = [each for each in shown if each.key != chunk.key]
    return [chunk.value for chunk in shown]


def outline(chunks):
    return [chunk.value if chunk.kind == "data" else f"<{chunk.kind}>" for chunk in chunks]


class Screen:
    """A live reader, in a thread."""

    def __init__(self, app, source, after=0):
        self.chunks, self.error = [], None
        self._thread = threading.Thread(target=self._read, args=(app, source, after), daemon=True)
        self._thread.start()

    def sees(self, entry, times=1):
        eventually(lambda: outline(self.chunks).count(entry) >= times)

    def to_the_end(self):
        eventually(lambda: not self._thread.is_alive())
        positions = [chunk.position for chunk in self.chunks]
        assert positions == sorted(set(positions))
        if self.error:
            raise self.error
        return outline(self.chunks)

    def _read(self, app, source, after):
        try:
            self.chunks.extend(app.stream(source, after))
        except Exception as error:  # noqa: BLE001 (it is raised in the test's thread)
            self.error = error
