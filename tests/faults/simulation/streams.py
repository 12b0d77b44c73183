"""Handlers that emit and checkpoint, and readers who obey resets, hang up and resume."""

from collections import defaultdict
from contextlib import closing, contextmanager, suppress

from reins import DatabaseUnavailableError
from reins.infrastructure.database import wakeups

from .scheduler import Breach

TEXT = "a reader that obeys resets ends with exactly the successful attempts' text"
RESUMES = "the next attempt has the checkpoint that came before a failure"

_DELAYS = {wakeups.CHUNKS: 0.0001, wakeups.ENDED: 0.0002}


class Streams:
    def __init__(self, world, connect):
        """`connect` gives a new process, an app in it, and that app's wake-ups."""
        self._world = world
        self._connect = connect
        self._is_on = world.chance.random() < 0.5
        self._emitted = defaultdict(list)
        self._found = {}
        """By key and token: the checkpoint that the attempt was given."""
        self._screens = {}
        self._readers = []
        self._line = None

    @contextmanager
    def narrating(self, ctx, call):
        if not self._is_on or call.is_undoing:
            yield
            return
        if ctx.run_id not in self._screens:
            self._watch(ctx.run_id)
        with suppress(DatabaseUnavailableError):
            self._found[call.key, call.token] = ctx.last_checkpoint
        if self._world.chance.random() < 0.6:  # Or it may be closed before its first word.
            self._say(ctx, call)
        try:
            yield
        finally:
            self._say(ctx, call)
            ctx.checkpoint(call.token)

    def hear(self, channel, text):
        """A commit's channels come in no fixed order, so each has a delay of its own."""
        if self._line and (seconds := _DELAYS.get(channel)):
            self._world.later(lambda: self._line.offer(channel, text), seconds)

    def check(self):
        world = self._world
        while not all(reader.dead for reader in self._readers):
            world.scheduler.sleep(0.2)
        for run_id, seen in self._screens.items():
            seen.extend(world.app.stream(run_id, _last_position(seen)))  # It may have been retried.
            calls = [call for call in world.ledger.calls if call.run_id == run_id]
            due = {c.key: text for c in calls if c.is_recorded and (text := self._text_of(c))}
            late, positions = [*world.app.stream(run_id)], [chunk.position for chunk in seen]
            if _screen(seen) != due or positions != sorted({*positions}):
                raise Breach(TEXT, f"{run_id} shows {_screen(seen)}, not {due}")
            if _screen(late) != due or any(chunk.kind != "data" for chunk in late):
                raise Breach(TEXT, f"a late reader of {run_id} got {late}, not {due}")
            self._check_checkpoints(run_id, calls)

    def _check_checkpoints(self, run_id, calls):
        for event in self._world.observer.histories[run_id]:
            if event.type != "AttemptFailed" or event.failure.error_type != "OSError":
                continue
            key = f"{run_id}:{event.visit}:{event.index}"
            tokens = [call.token for call in calls if call.key == key and self._text_of(call)]
            failed = max((token for token in tokens if token < event.version), default=0)
            for token in tokens:
                if token > event.version and (self._found.get((key, token), failed) or 0) < failed:
                    raise Breach(RESUMES, f"{key} began at {token} with {self._found[key, token]}")

    def _text_of(self, call):
        return self._emitted[call.key, call.token]

    def _say(self, ctx, call):
        for _ in range(self._world.chance.randint(1, 3)):
            text = self._text_of(call)
            text.append(f"{call.token}.{len(text)}")
            ctx.emit(text[-1])

    def _watch(self, run_id):
        self._screens[run_id] = seen = []
        chance, scheduler = self._world.chance, self._world.scheduler
        if self._line is None:
            self._process, self._app, self._line = self._connect()

        def has_read_to_the_end():
            after = _last_position(seen)
            with suppress(DatabaseUnavailableError), closing(self._app.stream(run_id, after)) as it:
                for chunk in it:
                    seen.append(chunk)
                    if chance.random() < 0.1:
                        return False
                return True
            return False

        def read():
            while not has_read_to_the_end():
                scheduler.sleep(chance.choice((0.001, 0.05, 0.5)))

        self._readers.append(scheduler.spawn(read, self._process))


def _last_position(chunks):
    return chunks[-1].position if chunks else 0


def _screen(chunks):
    texts = {}
    for chunk in chunks:
        if chunk.kind == "data":
            texts.setdefault(chunk.key, []).append(chunk.value)
        elif chunk.kind == "reset":
            texts.pop(chunk.key, None)
    return texts
