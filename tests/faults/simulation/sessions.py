"""Senders race with every end that a session's run can have, under the same faults."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from reins import (
    ArgumentError,
    BudgetExceededError,
    DatabaseUnavailableError,
    NonRetryableError,
    NoReplyError,
    Receipt,
    RunStateError,
    SignalTimeoutError,
)
from reins.application.history import imports
from reins.application.queries.replies import ReceiptWatch
from reins.application.reins import runtime_of
from reins.domain.values import codec
from reins.infrastructure.database.wakeups import WORK

from . import reckoning
from .faults import FaultyDatabase
from .scheduler import Breach
from .seeds import simulate
from .world import World

ONE_RUN = "a key never has two unfinished runs"
TAKEN = "each accepted message is taken once, in order, or reported"
PASSED_ON = "a run that has read, and then completes or fails, passes on what is unread"
ANSWERED = "a message has one reply at most, and that is its own"

_REFUSALS = (RunStateError, BudgetExceededError, ArgumentError)
_MOST_CALM_SECONDS = 80


@dataclass
class _Sent:
    session: str
    key: str | None
    began: int
    ended: int | None = None
    is_refused: bool = False
    receipt: Receipt | None = None


def simulate_sessions(seed, disk, trace=None):
    return simulate(seed, disk, trace, _SessionWorld)


class _SessionWorld(World):
    def play(self):
        chance = self.chance
        self.observer.is_checking = False  # Its ledger knows nothing of these handlers.
        self._sent, self._moments, self._reported = [], count(), set()
        self.code.step(self._work, name="work", max_attempts=3, backoff=[0.05])
        self._flows = {key: self._new_workflow(key) for key in "ab"[: chance.randint(1, 2)]}
        self.observer.see_commit()
        for _ in range(chance.randint(1, 3)):
            self._start_worker()
        callers, process = [], None
        for _ in range(chance.randint(4, 16)):
            if process is None or process.is_dead or chance.random() < 0.2:
                process = self._new_process("client")
                app = self._app_on(FaultyDatabase(self, process))
            callers.append(self.scheduler.spawn(lambda app=app: self._act(app), process))
            self.scheduler.sleep(chance.choice((0, 0.003, 0.01, 0.03, 0.3)) * chance.random())
        self.faults.cease()
        while not all(caller.dead for caller in callers):
            self.scheduler.sleep(0.3)
        self.scheduler.sleep(0.3)  # The last commits that land late.
        self._settle()
        self._reckon()

    def commit(self, batch, now):
        objections = super().commit(batch, now)
        holders = Counter(
            self._key_of(run.id)
            for run in self.observer.unfinished()
            if not self._has(run.id, "SessionLeft")
        )
        if max(holders.values(), default=0) > 1:
            self.scheduler.fail(Breach(ONE_RUN, holders))
        unread = "SELECT token, unread_by FROM reins_mailbox WHERE unread_by IS NOT NULL"
        for token, run_id in self.disk.connection.execute(unread).fetchall():
            if (token, run_id) not in self._reported:
                self._reported.add((token, run_id))
                self._check_left_unread(run_id)
        return objections

    def _new_workflow(self, name):
        chance, builder = self.chance, self.code.workflow(name)
        if chance.random() < 0.3:
            builder = builder.max_cost_units(chance.randint(1, 3))
        if chance.random() < 0.15:
            builder = builder.max_transitions(chance.randint(1, 6))
        if chance.random() < 0.2:
            builder = builder.must_complete_within(chance.choice((0.05, 0.4)))
        if chance.random() < 0.2:
            return builder.wait_for_signal("say", "said").then("work")
        return builder.as_code(self._new_function())

    def _new_function(self):
        chance = self.chance
        warms_up, turns = chance.random() < 0.2, chance.choice((1, 1, 2, 3))
        starts_over, forgets = chance.random() < 0.4, chance.random() < 0.2
        timeout, trips = chance.choice((None, 0.02, 0.2)), chance.random() < 0.3

        async def function(run, state):
            if warms_up:
                await run.step("work")
            with suppress(SignalTimeoutError):
                for _ in range(turns):
                    message = await run.receive("say", timeout)
                    await run.step("work")
                    if not (forgets and message.payload % 3 == 0):
                        message.reply(message.payload)
                    if trips and message.payload % 2:
                        raise ValueError("A bug, just after the reply.")
                if starts_over:
                    await run.start_over({})

        return function

    def _work(self):
        self.scheduler.sleep(self.chance.choice((0, 0.002, 0.02, 0.1)) * self.chance.random())
        if self.faults.strikes("crash in a handler"):
            self.crash(self.scheduler.current.process)
        if self.chance.random() < 0.1:
            raise NonRetryableError("A lasting fault.")

    def _act(self, app):
        chance, runs = self.chance, [*self.observer.runs.values()]
        key, luck = chance.choice([*self._flows]), chance.random()
        with suppress(DatabaseUnavailableError, *_REFUSALS):
            if luck < 0.6 or not runs:
                self._send(app, key, app.session(self._flows[key], key))
            elif luck < 0.68:
                self._send(app, self._key_of(runs[-1].id), runs[-1].id)
            elif luck < 0.74:
                app.end_session(key)
            elif (run := chance.choice(runs[-3:])).has_ended:
                self._continue(app, run)
            else:
                chance.choice((app.cancel, app.pause, app.resume))(run.id)

    def _send(self, app, session, target):
        chance, number = self.chance, len(self._sent)
        sent = _Sent(session, chance.choice((None, None, "first", "second")), next(self._moments))
        self._sent.append(sent)
        connection, receipt = self.disk.connection if chance.random() < 0.25 else None, None
        if connection:
            self.scheduler.require_alive()
            connection.execute("BEGIN IMMEDIATE")
        try:
            receipt = app.signal(target, "say", number, sent.key, connection=connection)
        except _REFUSALS:
            sent.is_refused = True
        finally:
            if connection:
                sent.is_refused = receipt is None or chance.random() < 0.2
                connection.execute("ROLLBACK" if sent.is_refused else "COMMIT")
                self.broadcast(WORK, None)
        if not sent.is_refused:
            sent.receipt, sent.ended = receipt, next(self._moments)

    def _continue(self, app, run):
        if (failure := run.progress.failure) and failure.limit:
            app.raise_budget(run.id, **{failure.limit: failure.needed + self.chance.randint(0, 4)})
        else:
            app.retry(run.id)

    def _settle(self):
        """Until no work is due, and no mail is left that a run could still take."""
        app = self._app_on(FaultyDatabase(self, self._outside))
        give_up_at, execute = self.scheduler.now + _MOST_CALM_SECONDS, self.disk.connection.execute
        while True:
            held = [
                self.observer.runs[row[0]] for row in execute("SELECT run_id FROM reins_sessions")
            ]
            stuck = [run for run in held + self.observer.unfinished() if not run.is_active]
            waiting = execute("SELECT token FROM reins_mailbox WHERE unread_by IS NULL").fetchall()
            if not (stuck or waiting or self._work_left()):
                return
            if self.scheduler.now > give_up_at:
                raise Breach(TAKEN, f"{waiting} still wait, beside {self._work_left()}")
            for run in stuck:
                with suppress(RunStateError):
                    if not run.has_ended:
                        app.resume(run.id)
                    elif run.progress.was_compensated:
                        app.end_session(self._key_of(run.id))
                    else:
                        self._continue(app, run)
            self.scheduler.sleep(0.2)

    def _check_left_unread(self, run_id):
        """Every workflow here waits for a message, and a run's first one is there in time."""
        status = self.observer.runs[run_id].status
        left = [e for e in self.observer.histories[run_id] if e.type == "SessionLeft"]
        was_ended = left and not left[0].successor_id
        has_read = self._has(run_id, "Signaled") or status == "completed"
        if has_read and not (status == "cancelled" or was_ended):
            self.scheduler.fail(Breach(PASSED_ON, f"{run_id} left a message unread"))

    def _reckon(self):
        events = [logged.event for logged in self.app.events()]
        taken = [event for event in events if event.type == "Signaled"]
        replies = Counter(codec.decode(e.value) for e in events if e.type == "Replied")
        _require(max(replies.values(), default=0) <= 1, ANSWERED, replies)
        tokens = Counter((self._key_of(event.originator_id), event.token) for event in taken)
        numbers = Counter(event.payload for event in taken)
        _require(max([*tokens.values(), *numbers.values()], default=0) <= 1, TAKEN, numbers)
        _require(not any(self._sent[number].is_refused for number in numbers), TAKEN, self._sent)
        self._check_order(taken)
        for number, sent in enumerate(self._sent):
            if sent.receipt:
                self._check_answer(number, sent)
        reckoning.check_projections(self)
        for run_id in [*self.observer.runs][:2]:
            imports.read(self.app.export(run_id))

    def _check_order(self, taken):
        """One that was reported as unread may come later, if its run is retried."""
        reported, latest = {token for token, _ in self._reported}, defaultdict(int)
        for event in taken:
            sent = self._sent[event.payload]
            if sent.ended and event.token not in reported:
                _require(sent.ended > latest[sent.session], TAKEN, f"{sent} was overtaken")
            latest[sent.session] = max(latest[sent.session], sent.began)

    def _check_answer(self, number, sent):
        delivery = ReceiptWatch(runtime_of(self.app), sent.receipt).look()
        if delivery.reply is None:
            is_reported = isinstance(delivery.error, NoReplyError)
            is_put_off = delivery.run_id and not self.observer.runs[delivery.run_id].has_ended
            _require(is_reported or is_put_off, TAKEN, f"{sent} has {delivery}")
            return
        answered = self._sent[got := codec.decode(delivery.reply)]
        is_repeat = sent.key and (answered.session, answered.key) == (sent.session, sent.key)
        _require(got == number or is_repeat, ANSWERED, f"{sent} got the reply to {answered}")

    def _key_of(self, run_id):
        return self.observer.histories[run_id][0].session

    def _has(self, run_id, event_type):
        return any(event.type == event_type for event in self.observer.histories[run_id])


def _require(holds, invariant, evidence):
    if not holds:
        raise Breach(invariant, evidence)
