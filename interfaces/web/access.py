"""Who may reach the site, and what they may do."""

import hmac
import ipaddress
import re
import secrets
import time
from collections.abc import Iterable
from typing import Literal

from ...domain.errors import ArgumentError

Role = Literal["operator", "reader"]

COOKIE = "reins_session"
SESSION_SECONDS = 30 * 24 * 3600

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")


class Access:
    def __init__(
        self,
        token: str | None,
        read_token: str | None,
        allowed_hosts: Iterable[str],
        *,
        allow_anonymous: bool,
    ) -> None:
        given: dict[Role, str | None] = {"operator": token, "reader": read_token}
        self._tokens = {role: _checked(text) for role, text in given.items() if text is not None}
        if token is not None and token == read_token:
            raise ArgumentError("The read-only token must differ from the other one.")
        names = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        self._hosts = {"localhost", *map(_allowed_host, names)}
        self.needs_token = bool(self._tokens)
        self._is_for_others = self.needs_token or allow_anonymous

    def knows_host(self, header: str) -> bool:
        """A page can point a name of its own at this server. It cannot do so with an address."""
        host = _host_in(header)
        if address := _address(host):
            return address.is_loopback or self._is_for_others or host in self._hosts
        return host in self._hosts

    def admits_peer(self, peer: str | None) -> bool:
        """A peer with no address is on a Unix socket, or in this process."""
        address = _address(peer)
        return self._is_for_others or address is None or address.is_loopback

    def role_of(self, bearer: str | None, cookie: str | None) -> Role | None:
        """It does not know whether the cookie has been signed out."""
        if not self.needs_token:
            return "operator"
        terms = (cookie or "").rpartition(".")[0]
        for role, token in self._tokens.items():
            given, right = (cookie, _signed(terms, token)) if bearer is None else (bearer, token)
            if hmac.compare_digest((given or "").encode(), right.encode()):
                is_over = bearer is None and int(terms.partition(".")[0]) <= time.time()
                return None if is_over else role
        return None

    def new_cookie(self, role: Role) -> str:
        """What a browser keeps in place of the token. Changing the token ends every session."""
        terms = f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(16)}"
        return _signed(terms, self._tokens[role])


def _signed(terms: str, token: str) -> str:
    return f"{terms}.{hmac.new(token.encode(), f'{COOKIE}:{terms}'.encode(), 'sha256').hexdigest()}"


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address is not None and address.is_loopback


def _address(host: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _host_in(header: str) -> str | None:
    found = _HOST.fullmatch(header.lower())
    return (found[1] or found[2]) if found else None


def _allowed_host(name: str) -> str:
    if (host := _host_in(name)) is None:
        raise ArgumentError(f"An allowed host is a name such as ops.example.com, not {name!r}.")
    return host


def _checked(token: object) -> str:
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
        raise ArgumentError(
            "A token must be ASCII text with no spaces. Make one with: openssl rand -hex 32"
        )
    return token
