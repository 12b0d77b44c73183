"""Reins on a Django project's own database."""

from typing import Any

from ... import ArgumentError, Reins
from ..extras import needing

with needing("django", "django", "asgiref"):
    from .databases import ProjectDatabase
    from .handler_connections import own_connections

__all__ = ["make_app"]


def make_app(alias: str = "default", **options: Any) -> Reins:
    """An app on that database of `settings.DATABASES`, or on its test database under tests.

    `options` are those of `Reins`. Each handler call gets ORM connections of its own.
    """
    if "url" in options:
        raise ArgumentError("make_app takes no url. It uses settings.DATABASES[alias].")
    database = ProjectDatabase(alias)
    app = Reins(database.url, **options)
    database.serve(app)
    app.middleware(own_connections)
    return app
