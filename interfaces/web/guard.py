"""What every request must pass before a route sees it.

1. Its `Host` is one of ours, so that no page can reach the site by rebinding a name.
2. No other site made it, unless it is a link that a person followed to a page.
3. It bears a token or a cookie that stands, or there is no token and it comes from this machine.
4. A reader's request is a query.
5. Its body is JSON within the cap.
"""

from collections.abc import Callable
from http import HTTPStatus

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...domain.arguments import shown
from ...domain.errors import DatabaseError
from ...domain.values.sizes import MAX_VALUE_BYTES, MIB
from .access import COOKIE, Access
from .site_state import path_of, state_of

MAX_BODY_BYTES = MAX_VALUE_BYTES
MAX_IMPORT_BYTES = 4 * MAX_VALUE_BYTES  # An export holds each value in three forms.

_QUERIES = ("GET", "HEAD")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


class Guard:
    def __init__(
        self, app: ASGIApp, access: Access, refuse: Callable[[Request, Exception], Response]
    ) -> None:
        self._app = app
        self._access = access
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        is_static = path_of(request).startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["cache-control"] = "no-cache" if is_static else "no-store"
            await send(message)

        try:
            self._check_host(request)
            _check_site(request)
            if not is_static and path_of(request) != "/healthz":
                await self._check_caller(request)
            body = await _body_of(request)
        except (HTTPException, DatabaseError) as refusal:
            return await self._refuse(request, refusal)(scope, receive, send_with_headers)
        except ClientDisconnect:
            return None
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send_with_headers)

    def _check_host(self, request: Request) -> None:
        if not self._access.knows_host(host := request.headers.get("host", "")):
            raise HTTPException(
                HTTPStatus.BAD_REQUEST,
                f"This server does not answer to the host {shown(host)}. "
                "If that is its name, give it with --allow-host, or in allowed_hosts.",
            )

    async def _check_caller(self, request: Request) -> None:
        if not self._access.admits_peer(request.client.host if request.client else None):
            raise HTTPException(
                HTTPStatus.FORBIDDEN, "This server has no token, so it serves only its own machine."
            )
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        bearer = credentials.strip() if scheme.lower() == "bearer" else None
        role = self._access.role_of(bearer, cookie := request.cookies.get(COOKIE))
        if role and cookie and bearer is None and self._access.needs_token:
            is_signed_out = await run_in_threadpool(state_of(request).sign_outs.has, cookie)
            role = None if is_signed_out else role
        request.state.reins_role, request.state.reins_has_token = role, bearer is not None
        if role is None:
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED,
                "Send a token that this server knows, as in: Authorization: Bearer TOKEN",
                {"www-authenticate": "Bearer"},
            )
        if role == "reader" and request.method not in _QUERIES and path_of(request) != "/session":
            raise HTTPException(HTTPStatus.FORBIDDEN, "This token is read-only.")


def _check_site(request: Request) -> None:
    headers = request.headers
    origin, site = headers.get("origin"), headers.get("sec-fetch-site", "none")
    is_foreign_origin = origin is not None and origin.partition("://")[2] != headers["host"].lower()
    is_followed_link = request.method in _QUERIES and headers.get("sec-fetch-dest") == "document"
    if is_foreign_origin or not (site in ("same-origin", "none") or is_followed_link):
        raise HTTPException(HTTPStatus.FORBIDDEN, "Requests from other sites' pages are refused.")


async def _body_of(request: Request) -> bytes:
    cap = MAX_IMPORT_BYTES if path_of(request) == "/api/runs/import" else MAX_BODY_BYTES
    too_large = HTTPException(413, f"The request is larger than the limit of {cap // MIB} MiB.")
    if int(request.headers.get("content-length", 0)) > cap:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > cap:
            raise too_large
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if body and media_type != "application/json":  # A form on any page could send the others.
        raise HTTPException(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send JSON, with: Content-Type: application/json"
        )
    return bytes(body)
