"""The ASGI app: its routes, and the guard in front of them."""

from collections.abc import Iterable
from http import HTTPStatus

from fastapi import FastAPI, Request, Response

from ...application.reins import Reins
from . import api, dashboard, monitoring, problems
from .access import Access
from .guard import Guard
from .problems import Problem
from .site_state import SiteState, path_of

_ANSWERED_IN_JSON = ("/api/", "/actions/", "/session")


def asgi_app(
    app: Reins,
    *,
    token: str | None = None,
    read_token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    allow_anonymous: bool = False,
) -> FastAPI:
    """All that `reins serve` serves, to run by itself or to mount under any prefix.

    `token` allows every request, and `read_token` only queries. With neither, it answers only
    callers on this machine, unless `allow_anonymous` says that your own app has checked them.
    `allowed_hosts` are the names, besides `localhost`, that callers reach it by.
    """
    access = Access(token, read_token, allowed_hosts, allow_anonymous=allow_anonymous)
    site = FastAPI(
        title="Reins",
        summary="Start, inspect and steer durable workflows.",
        version="1",
        openapi_url="/api/openapi.json",
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    site.state.shared = SiteState(app, access)
    api.add_to(site)
    site.include_router(monitoring.router, include_in_schema=False)
    dashboard.add_to(site, site.state.shared)
    site.add_middleware(Guard, access=access, refuse=_refusal)
    for kind in problems.KINDS:
        site.add_exception_handler(kind, _refusal)
    return site


def _refusal(request: Request, error: Exception) -> Response:
    # The dashboard's script asks for HTML too when it shows the refusal of a command.
    is_for_a_person = "text/html" in request.headers.get("accept", "")
    problem = Problem.of(error, is_for_a_person=is_for_a_person)
    # A refused site or host would be refused the page's style sheet too.
    has_page = problem.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN)
    if is_for_a_person and has_page and not path_of(request).startswith(_ANSWERED_IN_JSON):
        response = dashboard.problem_page(request, problem)
    else:
        response = problem.response()
    response.headers.update(getattr(error, "headers", None) or {})
    return response
