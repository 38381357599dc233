"""Which `storage_options` go to which URL."""

from collections.abc import Iterable, Mapping
from typing import Any

from wids import urls

_FIXED_ENDPOINT_SCHEMES = frozenset({"s3", "s3a", "gs", "gcs", "hf", "az"})
"""These name a bucket, a container or a repository. Only the options choose the host."""


class Credentials:
    """Plain options go where the calling program pointed. Keyed by a URL prefix, they go there."""

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        options = dict(options or {})
        self._by_prefix = {key: options.pop(key) for key in list(options) if "://" in key}
        self._plain = options
        self._named: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        contexts = (options.get("ssl") for options in (self._plain, *self._by_prefix.values()))
        if any(type(context).__name__ == "SSLContext" for context in contexts):
            raise TypeError(
                "An SSLContext cannot be pickled, as spawned workers need. "
                'Set storage_options={"ssl": ...} to the path of the authority\'s PEM file.'
            )
        return vars(self)

    @property
    def revision(self) -> int:
        """Changes whenever `for_url` may."""
        return len(self._named)

    def trust(self, named: Iterable[str]) -> None:
        """Note URLs that the calling program named itself."""
        if self._plain:
            self._named.update(_audience(url) for url in named if not urls.is_local(url))

    def for_url(self, url: str) -> dict[str, Any]:
        prefixes = [prefix for prefix in self._by_prefix if _lies_under(url, prefix)]
        if prefixes:
            return dict(self._by_prefix[max(prefixes, key=len)])
        audience = _audience(url)
        allowed = audience in (self._named or _FIXED_ENDPOINT_SCHEMES)
        return dict(self._plain) if allowed else {}

    def advice(self, url: str) -> str:
        """What to tell a user whom `url` turned away."""
        if self._plain and not self.for_url(url):
            return (
                "storage_options were not sent, because only a descriptor names this host. "
                f"To send them, pass storage_options={{{urls.host(url)!r}: {{...}}}}."
            )
        return "Check your credentials (storage_options=), or whether the link has expired."


def _audience(url: str) -> str:
    scheme = urls.scheme(url)
    if scheme in urls.AZURE_SCHEMES:
        # Only the form container@account.dfs.core.windows.net names a host.
        return urls.host(url) if "." in urls.root(url) else "az"
    return scheme if scheme in _FIXED_ENDPOINT_SCHEMES else urls.host(url)


def _lies_under(url: str, prefix: str) -> bool:
    """Match whole path segments, so that "https://a.com" is not "https://a.com.evil.org"."""
    if prefix.endswith("://"):
        return url.startswith(prefix)
    path, folder = url[len(urls.root(url)) :], prefix[len(urls.root(prefix)) :].rstrip("/")
    return urls.host(url) == urls.host(prefix) and (path + "/").startswith(folder + "/")
