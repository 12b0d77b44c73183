"""The dashboard.

The server draws every page whole. One script keeps a page live by fetching it again, replays a run
by fetching it with `?at=`, and sends the actions to the API.
"""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from ..site_state import SiteState
from . import pages, signing_in
from .history_cache import HistoryCache
from .overview import Overviews
from .rendering import compile_templates, problem_page

__all__ = ["add_to", "problem_page"]


def add_to(site: FastAPI, state: SiteState) -> None:
    compile_templates()
    site.state.overviews, site.state.histories = Overviews(state), HistoryCache(state.runtime)
    for part in (pages, signing_in):
        site.include_router(part.router, include_in_schema=False)
    # Some installers link a package's files in place of copying them.
    site.mount("/static", StaticFiles(packages=[(__name__, "static")], follow_symlink=True))
