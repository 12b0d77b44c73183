"""The dashboard.

The server draws every page whole. One script keeps a page live by fetching it again, and another
sends the commands: to the API, or to `actions` where that cannot tell what the person saw.
"""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from ..site_state import SiteState
from . import actions, budgets, decisions, overview, reference, run_list, signing_in, spending
from .counts import CountCache
from .rendering import compile_templates, problem_page
from .run import details, page
from .run.history_cache import HistoryCache

__all__ = ["add_to", "problem_page"]

_PAGES = (overview, run_list, page, details, decisions, budgets, spending, reference)


def add_to(site: FastAPI, state: SiteState) -> None:
    compile_templates()
    site.state.counts, site.state.histories = CountCache(), HistoryCache(state.runtime)
    for part in (*_PAGES, actions, signing_in):
        site.include_router(part.router, include_in_schema=False)
    # Some installers link a package's files in place of copying them.
    site.mount("/static", StaticFiles(packages=[(__name__, "static")], follow_symlink=True))
