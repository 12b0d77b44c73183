"""For mypy, in `make lint`: `run` keeps handlers' types. An ignore that is not needed fails it."""

from typing import Any, assert_type

from pydantic import BaseModel

from reins import Context, Reins, WorkflowRun

app = Reins()


class Note(BaseModel):
    text: str


@app.step
def write(topic: str, words: int = 100) -> Note:
    return Note(text=topic[:words])


@app.step(cost_units=3)
async def rate(item: Note) -> float:
    return len(item.text)


@app.step
def first(ctx: Context, topic: str) -> int:
    return ctx.attempt


@app.step
async def last(topic: str, ctx: Context) -> str:
    return ctx.key


@app.workflow("typed").as_code
async def typed(run: WorkflowRun, state: Note) -> None:
    assert_type(await run.step(write, "tides", words=5), Note)
    assert_type(await run.step(rate, state), float)
    assert_type(await run.step(first, topic="tides"), int)
    assert_type(await run.step(last, "tides"), str)
    assert_type(await run.step("by_name", 1), Any)
    assert_type(await run.for_each([state], rate), list[float])
    assert_type(await run.wait_for_signal("edit", model=Note), Note)

    await run.step(write, 5)  # type: ignore[arg-type]
    await run.step(write)  # type: ignore[arg-type, call-arg]
    await run.step(write, "tides", pages=5)  # type: ignore[arg-type, call-arg]
    await run.step(rate, "no note")  # type: ignore[arg-type]
    await run.step(first, 5)  # type: ignore[arg-type]
    await run.step(last, 5)  # type: ignore[arg-type]
