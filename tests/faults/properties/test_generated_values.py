"""What a handler or a workflow gets equals what was given, and is of its type.

Set REINS_TEST_EXAMPLES to try more types than the usual few.
"""

import os
from collections import Counter

import pytest
from pydantic import create_model

from reins import Reins, Worker

from .value_types import Shapes, picture

pytestmark = pytest.mark.slow

_SEEDS = int(os.environ.get("REINS_TEST_EXAMPLES", "18"))
_BATCH = 6

# Items, and members of a ballast. In code, arguments are copied lazily from 17 items and 50,000
# members in all. The builder does so from 256 KiB in all, and snapshots a state that large.
_SIZES = [(2, 0), (16, 4000), (17, 0), (17, 4000), (2, 2000), (3, 40_000)]


class Case:
    """One type, and workflows that send a value of it by every road."""

    def __init__(self, seed):
        shapes, self.seed = Shapes(seed), seed
        self.hint, make = shapes.any(3 if seed % 2 else 2)
        self.width, members = _SIZES[seed % len(_SIZES)]
        self.ballast = ["ballast"] * members
        self.holder = create_model(f"Holder{seed}", value=(self.hint, ...))
        self.value, self.items = make(), [make() for _ in range(self.width)]
        self.whole = shapes.union(1) if seed % 2 else shapes.subclass(1)
        self.state = self.whole.make()
        self.seen, self.wrong = Counter(), []

    def check(self, road, found, given):
        self.seen[road] += 1
        if picture(found) != picture(given):
            self.wrong.append(f"seed {self.seed}, {road}: {found!r} for {given!r}")

    def held(self):
        return self.holder.model_construct(value=self.value)

    def step(self, app, name, function, **hints):
        function.__annotations__ = hints
        return app.step(function, name=f"{name}{self.seed}", max_attempts=1)

    def in_code(self, app):
        def take(item, index, settings):
            self.check("an item in code", item, self.items[index])
            self.check("an argument", settings["value"], self.value)
            return item

        async def child(run, state):
            self.check("a child's input", state.value, self.value)

        async def flow(run, state):
            self.check("a workflow's input", state.value, self.value)
            self.check("a result", await run.step(give), self.value)
            settings = {"value": self.value, "ballast": self.ballast}
            results = await run.for_each(self.items, take, settings=settings)
            self.check("the results of items", results, self.items)
            await run.start_workflows([self.value], child, "value")
            await run.start_workflows([self.held()], child, None)
            payload = await run.wait_for_signal("go", model=self.holder)
            self.check("a payload", payload.value, self.value)

        give = self.step(app, "give", lambda: self.value, **{"return": self.hint})
        take = self.step(app, "take", take, item=self.hint, **{"return": self.hint})
        child.__annotations__ = flow.__annotations__ = {"state": self.holder}
        child = app.workflow(f"child{self.seed}").as_code(child)
        return app.workflow(f"code{self.seed}").as_code(flow)

    def in_builder(self, app):
        def reader(road, hint=self.holder, part=lambda state: state.value):
            def read(state):
                self.check(road, part(state), self.value)
                return {"_drop": ["value"]}

            return self.step(app, road, read, state=hint)

        def each(state, item, index):
            self.check("the state of an item", state.value, self.value)
            self.check("an item", item, self.items[index])
            return item

        def gathered(item, index):
            self.check("a gathered result", item, self.items[index])

        def grow(state):
            return {"items": [*state["items"], self.items[-1]]}

        give = self.step(app, "hand over", lambda: {"value": self.value})
        model = self.step(
            app, "hand over a model", lambda: self.holder.model_construct(value=self.value)
        )
        idle = self.step(app, "idle", lambda: None)
        outer = create_model("Outer", child=(self.holder, ...))
        child = app.workflow(f"giver{self.seed}").then(model)
        return (
            app.workflow(f"builder{self.seed}")
            .then(self.step(app, "grow", grow))
            .for_each("items", self.step(app, "each", each, state=self.holder, item=self.hint), "r")
            .for_each("r", self.step(app, "gathered", gathered, item=self.hint), "r")
            .then(reader("an input"))
            .then(model)
            .then(reader("a returned model"))
            .parallel(give, idle)
            .then(reader("a branch's result"))
            .run_workflow(child, "child")
            .then(reader("a child's output", outer, lambda state: state.child.value))
            .then(give, name="before the wait")
            .wait_for_signal("go", "payload")
            .then(reader("a state that has waited"))
            .then(
                reader(
                    "a stored payload",
                    create_model("P", payload=(self.holder, ...)),
                    lambda state: state.payload.value,
                )
            )
        )

    def as_whole_state(self, app):
        async def flow(run, state):
            self.check("a whole state", state, self.state)

        flow.__annotations__ = {"state": self.whole.hint}
        return app.workflow(f"whole{self.seed}").as_code(flow)

    def dispatch(self, app):
        """The runs that go on to wait for a signal."""
        state = {"value": self.value, "items": self.items[:-1], "ballast": self.ballast}
        flows = self.in_code(app), self.in_builder(app)
        if hasattr(self.state, "a"):  # A state is a mapping, as a record's fields are.
            self.as_whole_state(app).dispatch(self.state)
        return [flows[0].dispatch(self.held()), flows[1].dispatch(state)]


@pytest.mark.parametrize("first", range(0, _SEEDS, _BATCH))
def test_a_value_comes_back_as_it_was_given_by_every_road(request, tmp_path, first):
    url = request.getfixturevalue("postgres_url" if first % (2 * _BATCH) else "sqlite_url")
    cases = [Case(seed) for seed in range(first, first + _BATCH)]
    with Reins(url) as app, Reins(url) as again, Reins(f"sqlite:///{tmp_path}/b.db") as elsewhere:
        waiting = [(case, run_id) for case in cases for run_id in case.dispatch(app)]
        Worker(app).run_until_idle()
        assert [each for case in cases for each in case.wrong] == []
        assert [app.workflow_status(run_id).failure for _, run_id in waiting] == [None] * len(
            waiting
        )

        for case in cases:
            for other in again, elsewhere:
                case.in_code(other), case.in_builder(other)
        for case, run_id in waiting:
            copies = app.fork(run_id), elsewhere.import_run(app.export(run_id))
            elsewhere.resume(copies[1])
            for sender, each in zip((again, again, elsewhere), (run_id, *copies), strict=True):
                sender.signal(each, "go", case.held())
        for other in again, elsewhere:
            Worker(other).run_until_idle()
            assert {row.status for row in other.list_workflows()} == {"completed"}

    for case in cases:
        assert case.wrong == []
        assert case.seen["a payload"] == case.seen["a stored payload"] == 3
        assert case.seen["a result"] >= 4  # Once live, and in the replay of each of three runs.
