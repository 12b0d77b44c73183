"""Filling in the templates. Every value is escaped, and none is ever marked as safe."""

import re
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from ....domain.budgets.units import CostUnit
from ....domain.status import Status
from ....domain.values import ids
from ..listing import link_with
from ..problems import Problem
from ..site_state import path_of, prefix_of, state_of
from . import formatting
from .queries import link

# What would be invisible, or would reverse the order of the text around it.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _visible(value: object) -> object:
    if type(value) is not str:
        return value
    return _HIDDEN.sub(lambda found: found[0].encode("unicode_escape").decode(), value)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"no_unit": CostUnit(), "statuses": Status, "timedelta": timedelta}
_templates.filters |= formatting.FILTERS | {
    "segment": partial(quote, safe=""),
    "microseconds": ids.to_microseconds,
}


def compile_templates() -> None:
    """Or each page's first visitor would wait for it."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(request: Request, template: str, status_code: int = 200, **context: Any) -> Response:
    prefix, role = prefix_of(request), getattr(request.state, "reins_role", None)
    site, is_whole = state_of(request), status_code == HTTPStatus.OK
    html = _templates.get_template(template).render(
        {"counts": None, **context},
        prefix=prefix,
        path=path_of(request),
        may_act=role == "operator",
        role=role,
        has_session=role and site.access.needs_token,
        expanded=request.query_params.get("all"),
        link=partial(link, prefix),
        link_with=partial(link_with, request),
        now=site.runtime.clock.now() if is_whole else None,
        unit=site.runtime.cost_unit() if is_whole else None,
    )
    return HTMLResponse(html, status_code)


def problem_page(request: Request, problem: Problem) -> Response:
    if problem.detail == HTTPStatus.NOT_FOUND.phrase:
        words = {"title": "There is no such page", "detail": "Check the address for a slip."}
        problem = problem.model_copy(update=words)
    template = "sign_in.html" if problem.status == HTTPStatus.UNAUTHORIZED else "problem.html"
    return render(request, template, problem.status, problem=problem)
