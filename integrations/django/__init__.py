"""Reins on a Django project's own database."""

from typing import Any

from ... import ArgumentError, Reins

try:
    from .databases import ProjectDatabase
    from .handler_connections import own_connections
except ModuleNotFoundError as error:
    if error.name not in ("django", "asgiref"):
        raise
    raise ImportError(
        'Django needs an extra. In the folder of Reins, run: pip install ".[django]"'
    ) from None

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
