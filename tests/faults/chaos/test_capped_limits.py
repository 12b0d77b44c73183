"""Each hard limit is refused in a process that could not afford to do the work first."""

import pytest

from support.processes import Deployment

SOURCE = """
    import dataclasses, itertools, resource
    from collections.abc import Mapping
    from decimal import Decimal
    from typing import Any

    import psutil
    from pydantic import BaseModel

    from reins import PayloadError, Worker

    MIB = 2**20
    SPARE_BYTES, SPARE_CPU_SECONDS = 512 * MIB, 10

    class Model(BaseModel):
        value: Any

    @dataclasses.dataclass
    class Record:
        value: Any

    class Endless(Mapping):
        __iter__ = lambda self: map(str, itertools.count())
        __len__ = lambda self: 10**12
        __getitem__ = lambda self, key: 0

    def wrapped(times, wrap):
        value = "x"
        for _ in range(times):
            value = wrap(value)
        return value

    TOO_LARGE = {
        "text": lambda: "é" * (9 * MIB),
        "bytes": lambda: bytes(200 * MIB),
        "a number": lambda: 1 << (8 * 17 * MIB),
        "a decimal": lambda: Decimal("1" * (17 * MIB)),
        "many values": lambda: [0] * (17 * MIB),
        "one text many times": lambda: ["x" * MIB] * 10**6,
        "a list doubled": lambda: wrapped(90, lambda value: [value, value]),
        "a dataclass doubled": lambda: wrapped(40, lambda value: Record([value, value])),
        "a model doubled": lambda: wrapped(40, lambda value: Model(value=[value, value])),
        "a doubled list in a model": lambda: Model(value=TOO_LARGE["a list doubled"]()),
        "an endless mapping": Endless,
    }
    TOO_DEEP = {
        "lists": lambda: wrapped(200_000, lambda value: [value]),
        "dicts": lambda: wrapped(200_000, lambda value: {"a": value}),
        "dataclasses": lambda: wrapped(5000, Record),
        "models": lambda: wrapped(5000, lambda value: Model(value=value)),
    }

    def cap(case):
        '''Passing the time ends the process, and passing the memory raises MemoryError.'''
        print(case)
        size = psutil.Process().memory_info().data
        resource.setrlimit(resource.RLIMIT_DATA, (size + SPARE_BYTES, resource.RLIM_INFINITY))
        seconds = int(time.process_time()) + 1 + SPARE_CPU_SECONDS
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, resource.RLIM_INFINITY))

    def raises(limit, call, *arguments):
        try:
            call(*arguments)
        except PayloadError as error:
            assert limit in str(error), str(error)[:500]
        else:
            raise AssertionError("It was accepted.")

    def fails(limit, run_id):
        Worker(app, concurrency=2).run_until_idle()
        failure = app.workflow_status(run_id).failure
        assert failure.error_type == "PayloadError" and limit in failure.message, failure

    def refused_by_every_road(limit, values):
        waiting = app.workflow("w").wait_for_signal("go")
        run_id = waiting.dispatch()
        for case, make in values.items():
            given[:] = [{"a": make()}]
            cap(case)
            raises(limit, waiting.dispatch, given[0])
            raises(limit, app.signal, run_id, "go", given[0])
            fails(limit, app.workflow("w").then(give).dispatch())

    given = []

    @app.step
    def give():
        return given[0]

    @app.step
    def large():
        return bytes(13 * MIB)

    @app.step
    def grow(state):
        return {f"key{len(state)}": large(), "_next_step": "grow"}

    @app.workflow("endless").version("1").as_code
    async def endless(run, state):
        if state["children"]:
            await run.start_workflows(itertools.count(), "endless")
        await run.for_each(itertools.count(), give)
"""

CASES = {
    "16 MiB": 'refused_by_every_road("16 MiB", TOO_LARGE)',
    "100 levels": 'refused_by_every_road("limit of 100", TOO_DEEP)',
    "64 MiB": """
        cap("a loop that would never stop growing")
        fails("64 MiB", app.workflow("w").then(grow).dispatch())
        cap("13 GiB of outputs")
        flow = app.workflow("w").for_each("items", large, "out")
        fails("64 MiB", flow.dispatch({"items": [0] * 1000}))
    """,
    "100,000 items": """
        state = {"items": [0] * 10**6}
        cap("a for_each")
        fails("100,000", app.workflow("w").for_each("items", give, "out").dispatch(state))
        cap("children")
        child = app.workflow("child").delay(1)
        fails("100,000", app.workflow("w").start_workflows("items", child).dispatch(state))
        for children in False, True:
            cap("an endless iterator")
            fails("100,000", endless.dispatch({"children": children}))
    """,
}


@pytest.mark.parametrize("limit", CASES)
def test_a_hard_limit_is_refused_with_little_memory_and_time(tmp_path, sqlite_url, limit):
    """They are judged before anything reaches a store, so one store will do."""
    with Deployment(tmp_path, sqlite_url, SOURCE) as deployment:
        deployment.script(CASES[limit]).finish()
