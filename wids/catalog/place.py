"""Where a list of shards came from, which decides what its names mean and may mean."""

import os
from dataclasses import dataclass, replace

from wids import urls
from wids.errors import DescriptorError

_NETWORK_SCHEMES = frozenset(
    {*urls.HTTP_SCHEMES, "s3", "s3a", "gs", "gcs", "hf", "az", "abfs", "abfss", "oss", "ftp"}
)
"""Many other fsspec protocols, such as zip:// and dir://, are ways to reach local files."""


@dataclass(frozen=True)
class Place:
    label: str
    base: str = ""
    file: str | None = None
    """The descriptor's URL; "" for an open file, and None if the calling program wrote the list."""
    base_is_fixed: bool = False
    """Whether `base` was given from outside, and so overrides the descriptor's own."""

    @classmethod
    def of_file(cls, url: str) -> "Place":
        return cls(urls.redact(url), "" if url.startswith(urls.PIPE) else urls.parent(url), url)

    def under(self, base: str) -> "Place":
        """The place of a dataset that states its own `base`."""
        if not base or self.base_is_fixed:
            return replace(self, base_is_fixed=False)
        return replace(self, base=urls.absolute(self.resolve(base)))

    def resolve(self, name: str) -> str:
        """Return the URL that `name` means here, or refuse it."""
        url = urls.join(self.base, name)
        if self.file is None:
            return url
        if urls.PIPE in (name[:5], url[:5]) or urls.is_chained(url):
            raise DescriptorError(
                f"{self.label} names {urls.redact(url)}, but a file may not name a command or a "
                "chained URL. If you trust it, pass it to ShardListDataset in a list."
            )
        if self.is_remote and not self._may_reach(url):
            raise DescriptorError(
                f"{self.label} names {urls.redact(url)}, but a remote descriptor may not name "
                "local files. If you trust it, download it first."
            )
        return url

    @property
    def is_remote(self) -> bool:
        return urls.scheme(self.file or "") not in ("file", "pipe")

    def _may_reach(self, url: str) -> bool:
        if not urls.is_local(url):
            return urls.scheme(url) in {*_NETWORK_SCHEMES, urls.scheme(self.file or "")}
        # The calling program may point a remote descriptor at a local mirror.
        mirror = os.path.join(os.path.abspath(urls.local_path(self.base)), "")
        inside = os.path.abspath(urls.local_path(url)).startswith(mirror)
        return urls.is_local(self.base) and inside
