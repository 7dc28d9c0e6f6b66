"""Keeping other sites' pages away from a server that has no key.

A browser names the page's site in `Origin`. A site can also point its own name at 127.0.0.1, and then only
`Host` shows it.
"""

import ipaddress
import socket
from functools import lru_cache

from srgrad_service.settings import Settings


def listed(setting: str) -> list[str]:
    return [entry.rstrip("/") for entry in setting.lower().replace(",", " ").split()]


def is_loopback(host: str) -> bool:
    return all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(host, None))


def _without_port(address: str) -> str:
    return address[1:].partition("]")[0] if address.startswith("[") else address.partition(":")[0]


def _is_an_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def on_loopback_alone(settings: Settings) -> bool:
    """Behind a proxy, that depends on where the proxy is published."""
    if settings.published_at is None:
        return is_loopback(settings.host)
    name = _without_port(settings.published_at.rpartition("://")[2].partition("/")[0])
    return name == "localhost" or (_is_an_address(name) and is_loopback(name))


class Origins:
    """Which `Origin` and `Host` a request may have."""

    def __init__(self, settings: Settings) -> None:
        self._origins = listed(settings.allowed_origins)
        self._hosts = [*listed(settings.allowed_hosts), settings.host, "localhost"]
        self._any_host = "*" in self._hosts or not on_loopback_alone(settings)
        self.objection = lru_cache(256)(self._objection)

    def _objection(self, origin: bytes | None, host: bytes | None) -> str | None:
        address = (host or b"").decode("latin-1").lower()
        name = _without_port(address)
        own = name in self._hosts or address in self._hosts or name.endswith(".localhost")
        if name and not (self._any_host or own or _is_an_address(name)):
            return "this server has no key, and refuses a foreign Host; name it in SRGRAD_ALLOWED_HOSTS"
        page = (origin or b"").decode("latin-1").lower()
        if page and page.partition("://")[2] != address and not {page, "*"} & set(self._origins):
            return "this server has no key, and refuses a foreign Origin; name it in SRGRAD_ALLOWED_ORIGINS"
        return None
