"""A shard's URL to an open, plain tar file: in place if it is one, and else through the cache."""

import os
from collections import Counter
from collections.abc import Callable, Container
from contextlib import ExitStack
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from wids import urls
from wids.cache.copies import Draft, Found, Label, Slot
from wids.cache.directory import Cache, Folder, digest
from wids.cache.unpack import sniff_compression, unpack
from wids.errors import ShardError
from wids.files import Stamp
from wids.index.cached import Shelf
from wids.ref import ShardRef
from wids.remote.credentials import Credentials
from wids.tar.scan import open_shard

if TYPE_CHECKING:
    from wids.remote.client import Remote

LocalName = Callable[[str], str | os.PathLike[str] | None]


class Lease(NamedTuple):
    """What an open shard depends on."""

    path: str | None
    stamp: Stamp | None
    """The user's file, if there is one, and its state when it was opened."""
    copy: str | None = None
    folder: Folder | None = None
    """For a copy: its file, if the cache took it, and its folder."""

    def is_outdated(self) -> bool:
        """Whether the user's file has changed. Renews the copy's place in the cache."""
        if self.folder is not None:
            self.folder.touch()
        try:
            return self.path is not None and Stamp.of(self.path) != self.stamp
        except OSError:
            return False  # a map outlives its file's name

    def is_orphan(self) -> bool:
        """Whether this holds disk space that the cache does not count."""
        return self.folder is not None and not (self.copy and os.path.exists(self.copy))


class Opened(NamedTuple):
    file: BinaryIO
    stored_bytes: int
    """The size of the shard where it came from, compressed or not."""
    shelf: Shelf
    lease: Lease
    md5sum: str = ""
    """Of a download as it was stored. Always known if that was compressed."""


class _NoShelf:
    def load(self, name: str) -> bytes:
        return b""

    def save(self, name: str, data: bytes) -> bytes:
        return data


class Store:
    """Settings that pickle, and what one process has learnt under them."""

    def __init__(
        self,
        cache: Cache,
        credentials: Credentials,
        *,
        keep: bool = False,
        localname: LocalName | None = None,
    ) -> None:
        self.cache = cache
        self.credentials = credentials
        self.counts: Counter[str] = Counter()
        self.keep = keep
        self._localname = localname
        self._working_directory = os.getcwd()
        self._checked_versions: dict[tuple[int, str], tuple[int | None, str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "remote"}
        return state | {"counts": Counter(), "_checked_versions": {}}

    @cached_property
    def remote(self) -> "Remote":
        from wids.remote.client import Remote  # local data never pays for these imports

        return Remote(self.credentials, self.counts)

    def local_path(self, url: str) -> str | None:
        """The user's own file for `url`, if there is one."""
        if self._localname is not None and (name := self._localname(url)):
            path = os.path.join(self._working_directory, name)
            if os.path.isfile(path):
                return path
        if urls.is_local(url):
            return str(PurePath(self._working_directory, urls.local_path(url)))
        return None

    def open(self, ref: ShardRef, *, spare: Container[str] | None = None) -> Opened:
        """Open a shard, downloading it if need be. `spare` marks background work: see `Draft`."""
        if opened := self.open_if_here(ref):
            return opened
        from wids.cache.download import download

        slot = self._slot(ref.url, ref)
        with slot.locked():
            found = self._find_download(slot, ref)
            found = found or download(self.remote.origin(ref.url), ref, slot, spare)
        self._checked_versions[os.getpid(), ref.url] = found.label.stored_bytes, found.label.version
        return _from_cache(found, slot, ref)

    def open_if_here(self, ref: ShardRef) -> Opened | None:
        """Open a shard if that takes no download."""
        if (path := self.local_path(ref.url)) is not None:
            return self._open_local(path, ref)
        slot = self._slot(ref.url, ref)
        found = self._find_download(slot, ref)
        return found and _from_cache(found, slot, ref)

    def _slot(self, key: str, ref: ShardRef) -> Slot:
        return Slot(self.cache.shard_folder(key), ref.label, self.keep, self.counts)

    def _find_download(self, slot: Slot, ref: ShardRef) -> Found | None:
        for label, name in slot.labels().items():
            current = label.md5sum == ref.md5sum if ref.md5sum else self._is_current(ref.url, label)
            if current and (found := slot.open(label, name)):
                return found
        return None

    def _is_current(self, url: str, label: Label) -> bool:
        key = os.getpid(), url
        if key not in self._checked_versions:
            if (version := self.remote.version(url)) is None:
                return True
            self._checked_versions[key] = version.size, digest(version.tag)
        size, tag = self._checked_versions[key]
        return tag == label.version and size in (None, label.stored_bytes)

    def _open_local(self, path: str, ref: ShardRef) -> Opened:
        with ExitStack() as stack:
            file = stack.enter_context(open_shard(path))
            Stamp.of(file.fileno()).settle()
            stamp = Stamp.of(file.fileno())
            ref.check_size(stamp.size)
            if not (compression := sniff_compression(file)):
                stack.pop_all()
                return Opened(file, stamp.size, self.cache.index_folder(path), Lease(path, stamp))

            slot, label = self._slot(path, ref), Label(stamp.size, digest(repr(stamp)), "")
            found = _find(slot, label) or self._unpack(file, compression, slot, label)
            return _from_cache(found, slot, ref, path, stamp)

    def _unpack(self, file: BinaryIO, compression: str, slot: Slot, label: Label) -> Found:
        try:
            with slot.locked():
                if found := _find(slot, label):
                    return found
                with Draft(slot, None) as draft:
                    unpack(file, compression, draft, slot.shard)
                    return draft.finish(label)
        except OSError as error:
            raise ShardError(
                f"{slot.shard} cannot be unpacked into {self.cache.directory}: "
                f"{error.strerror or error}. Free some space, or set cache_dir."
            ) from error


def _find(slot: Slot, label: Label) -> Found | None:
    name = slot.labels().get(label)
    return slot.open(label, name) if name else None


def _from_cache(
    found: Found, slot: Slot, ref: ShardRef, path: str | None = None, stamp: Stamp | None = None
) -> Opened:
    with ExitStack() as stack:
        stack.enter_context(found.file)
        ref.check_size(found.label.stored_bytes)
        stack.pop_all()
    shelf = slot.folder if found.path else _NoShelf()
    lease = Lease(path, stamp, found.path, slot.folder)
    return Opened(found.file, found.label.stored_bytes, shelf, lease, found.label.md5sum)
