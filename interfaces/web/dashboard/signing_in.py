"""Trading a token for a cookie that no script can read, and giving that up."""

from fastapi import APIRouter, Request, Response

from ..access import COOKIE, SESSION_SECONDS
from ..site_state import Site, prefix_of

router = APIRouter()


@router.post("/session", status_code=204)
def sign_in(site: Site, request: Request, response: Response) -> None:
    """The guard has checked the token. A cookie gets no other, which would outlast its sign-out."""
    if site.access.needs_token and request.state.reins_has_token:
        response.set_cookie(
            COOKIE,
            site.access.new_cookie(request.state.reins_role),
            max_age=SESSION_SECONDS,
            path=prefix_of(request) or "/",
            secure=request.url.scheme == "https",
            httponly=True,
        )


@router.delete("/session", status_code=204)
def sign_out(site: Site, request: Request, response: Response) -> None:
    cookie = request.cookies.get(COOKIE)
    if cookie and site.access.needs_token and site.access.role_of(None, cookie):
        site.sign_outs.add(cookie)
    response.delete_cookie(COOKIE, prefix_of(request) or "/")
