"""The dashboard.

The server draws every page whole. One script keeps a page live by fetching it again, replays a run
by fetching it with `?at=`, and sends the actions to the API.
"""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from ..served import Served
from . import pages
from .overview import Overviews
from .rendering import compile_templates, problem_page
from .stories import Stories

__all__ = ["add_to", "problem_page"]


def add_to(site: FastAPI, served: Served) -> None:
    compile_templates()
    site.state.overviews, site.state.stories = Overviews(served), Stories(served.app)
    site.include_router(pages.router, include_in_schema=False)
    # Some installers link a package's files in place of copying them.
    site.mount("/static", StaticFiles(packages=[(__name__, "static")], follow_symlink=True))
