"""The dashboard, the HTTP API and the metrics. They need the extra `web`."""

from .site import asgi_app

__all__ = ["asgi_app"]
