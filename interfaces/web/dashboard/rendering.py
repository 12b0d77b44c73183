"""Filling in the templates. Every value is escaped, and none is ever marked as safe."""

import re
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from ....domain.budgets.units import CostUnit
from ..listing import link_with
from ..problems import Problem
from ..site_state import path_of, prefix_of, state_of
from . import formatting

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
_templates.globals["no_unit"] = CostUnit()
_templates.filters |= formatting.FILTERS | {"segment": partial(quote, safe="")}


def compile_templates() -> None:
    """Or each page's first visitor would wait for it."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(request: Request, template: str, status_code: int = 200, **context: Any) -> Response:
    prefix, role = prefix_of(request), getattr(request.state, "reins_role", None)
    html = _templates.get_template(template).render(
        prefix=prefix,
        path=path_of(request),
        role=role,
        has_session=role and state_of(request).access.needs_token,
        link_with=partial(link_with, request),
        runs_with=lambda **filters: f"{prefix}/runs?{urlencode(filters)}",
        now=None if status_code != 200 else state_of(request).runtime.clock.now(),
        unit=None if status_code != 200 else state_of(request).runtime.cost_unit(),
        **context,
    )
    return HTMLResponse(html, status_code)


def problem_page(request: Request, problem: Problem) -> Response:
    template = "sign_in.html" if problem.status == 401 else "problem.html"
    return render(request, template, problem.status, problem=problem)
