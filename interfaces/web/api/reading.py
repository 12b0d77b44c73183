"""How the API reads a request."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor

from ... import json_text


class _NameConvertor(PathConvertor):
    """A name or a key may have slashes in it, and line breaks, at which `path` would stop."""

    regex = "(?s:.*)"


register_url_convertor("reins_name", _NameConvertor())


class _Request(Request):
    async def json(self) -> Any:
        return await run_in_threadpool(json_text.parse, await self.body(), "in the request")


class _Route(APIRoute):
    """It refuses broken JSON as the command line does, a key that is given twice included."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            return await handle(_Request(request.scope, request.receive))

        return handle_strictly


def new_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=_Route)


RunId = Annotated[str, Path(json_schema_extra={"format": "uuid"})]
