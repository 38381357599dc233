"""How to reach one HTTP host: its session, proxy, certificates and authorization.

aiohttp's `trust_env` would look these up for every request, on a thread, which costs more than the
request does. It also refuses a `.netrc` entry beside an Authorization header, where curl lets the
header win.
"""

import base64
import netrc
import os
import ssl
import urllib.request
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from wids.process import per_process
from wids.remote import loop
from wids.waiting import stall_seconds

_ROUTE_OPTIONS = ("proxy", "proxy_auth", "proxy_headers", "ssl")
"""These say how to reach any host. All other options may be credentials for one."""
_TLS_OPTIONS = frozenset({"verify_ssl", "ssl_context", "fingerprint", "connector", "get_client"})
"""With any of these, the user has chosen which certificates to trust."""
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_BUFFER_BYTES = 512 << 10

_file_systems = per_process(dict[str, HTTPFileSystem])


class Route(NamedTuple):
    session: aiohttp.ClientSession
    headers: dict[str, str]
    arguments: dict[str, Any]
    """The rest of what each request is given."""


class ListingError(Exception):
    """Carries a fault past fsspec's walk, which takes any OSError for an empty folder."""


class _FileSystem(HTTPFileSystem):  # type: ignore[misc]
    async def _ls(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super()._ls(*arguments, **options)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise ListingError from error


def without_credentials(options: dict[str, Any]) -> dict[str, Any]:
    """The options that may follow a redirect to another host."""
    return {key: options[key] for key in _ROUTE_OPTIONS if key in options}


async def route_to(url: URL, options: dict[str, Any]) -> Route:
    # Requests have a watchdog, which unlike aiohttp's timers also knows a minimum rate.
    file_system = _file_system(url, options, aiohttp.ClientTimeout())
    arguments = file_system.kwargs | {"allow_redirects": False}
    return Route(await file_system.set_session(), arguments.pop("headers"), arguments)


async def list_matches(pattern: str, url: URL, options: dict[str, Any]) -> list[str]:
    """The files that match, by the links in the server's folder pages. `url` is their host."""
    seconds = stall_seconds()
    timeout = aiohttp.ClientTimeout(total=10 * seconds, sock_connect=seconds, sock_read=seconds)
    # fsspec would carry our headers along a redirect to another host.
    options = options | {"allow_redirects": options == without_credentials(options)}
    found = await _file_system(url, options, timeout)._glob(pattern, detail=True)
    return [name for name, info in found.items() if info["type"] == "file"]


def _file_system(url: URL, options: dict[str, Any], timeout: aiohttp.ClientTimeout) -> Any:
    """fsspec's file system, which knows what its options mean. Call this on the loop."""
    client = dict(options.get("client_kwargs") or {})
    from_environment = client.pop("trust_env", True)
    settings = options | {"headers": _headers(url, options, from_environment)}
    if from_environment and "proxy" not in options | client and (proxy := _proxy_for(url)):
        settings["proxy"] = proxy
    if isinstance(authority := options.get("ssl"), str | os.PathLike):
        settings["ssl"] = _trusting_only(os.fspath(authority))
    elif authority is None and url.scheme == "https" and not _TLS_OPTIONS & {*options, *client}:
        settings["ssl"] = _trusting_also(frozenset(filter(None, map(os.getenv, _CA_VARIABLES))))
    if (key := repr((settings, timeout))) not in _file_systems():
        client = {"timeout": timeout, "read_bufsize": _BUFFER_BYTES} | client
        client |= {"auto_decompress": False, "raise_for_status": False}
        if "get_client" not in options and "connector" not in client:
            client["connector"] = aiohttp.TCPConnector(limit=0)  # batches keep the limit
        settings |= {"client_kwargs": client, "loop": loop.event_loop()}
        _file_systems()[key] = _FileSystem(**settings, skip_instance_cache=True)
    return _file_systems()[key]


def _headers(url: URL, options: dict[str, Any], use_netrc: bool) -> dict[str, str]:
    """As in curl: the options' authorization comes first, then the URL's, then `.netrc`."""
    client = options.get("client_kwargs") or {}
    given = dict(options.get("headers") or {})
    headers = {name: value for name, value in given.items() if name.lower() != "accept-encoding"}
    names = {name.lower() for name in (*headers, *dict(client.get("headers") or {}))}
    if not ("authorization" in names or options.get("auth") or client.get("auth")):
        login = (url.user or "", url.password or "") if url.user or url.password else None
        if login := login or (_netrc_login(url.host or "") if use_netrc else None):
            headers["Authorization"] = (
                "Basic " + base64.b64encode(":".join(login).encode()).decode()
            )
    return headers | {"Accept-Encoding": "identity"}


def _netrc_login(host: str) -> tuple[str, str] | None:
    path = os.environ.get("NETRC") or os.path.expanduser(
        "~/_netrc" if os.name == "nt" else "~/.netrc"
    )
    with suppress(OSError, UnicodeError, netrc.NetrcParseError):
        if entry := netrc.netrc(path).authenticators(host):
            return entry[0] or entry[1] or "", entry[2] or ""
    return None


def _proxy_for(url: URL) -> str | None:
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def _trusting_only(path: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise TypeError(f"{path} holds no certificate authority: {error}") from None


@cache
def _trusting_also(paths: frozenset[str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for path in paths:
        with suppress(OSError):  # it was set for another program, and may be stale
            context.load_verify_locations(path)
    return context
