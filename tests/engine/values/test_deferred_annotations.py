"""From Python 3.14, an annotation may name what is imported only for type checking."""

import sys
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import pytest
from pydantic import BaseModel

from reins import Reins, Worker

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Mapping

    from reins import Context, WorkflowRun

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are eager here")


class Count(BaseModel):
    n: int


def test_a_name_that_only_type_checkers_see_is_allowed_in_any_function(url):
    @asynccontextmanager
    async def lifespan() -> AsyncIterator[int]:
        yield 1

    with Reins(url, lifespan=lifespan) as app:

        @app.step
        def add(state: Count, ctx: Context) -> Mapping[str, int]:
            return {"n": state.n + ctx.deps}

        @app.workflow("typed").as_code
        async def typed(run: WorkflowRun, state: Count) -> Mapping[str, int]:
            return await run.step(add, state)

        @app.workflow("plain").as_code
        async def plain(run: WorkflowRun, state: Mapping[str, int]):
            return await run.step(add, state)

        run_ids = [flow.dispatch({"n": 1}) for flow in (typed, plain, app.workflow("w").then(add))]
        Worker(app).run_until_idle()
        assert [app.result(run_id, 0) for run_id in run_ids] == [{"n": 2}] * 3
