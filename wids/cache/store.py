"""A shard's URL to an open, plain tar file: in place if it is one, and else through the cache."""

import os
from collections import Counter
from collections.abc import Callable, Container, Iterable
from contextlib import ExitStack, suppress
from operator import methodcaller
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from wids import urls
from wids.cache.directory import Cache, digest
from wids.cache.draft import Destination
from wids.cache.entry import KEEP_MARK, CacheEntry
from wids.cache.notes import SharedNotes
from wids.cache.shard_file import Provenance, ShardFile
from wids.cache.unpack import sniff_compression, unpack
from wids.errors import DownloadError, ShardError
from wids.files import Stamp
from wids.forking import delay_fork, lazy_property
from wids.ref import ShardRef
from wids.remote.credentials import Credentials
from wids.tar.scan import open_shard

if TYPE_CHECKING:
    from wids.remote.client import Remote

LocalName = Callable[[str], str | os.PathLike[str] | None]
Accept = Callable[[Provenance], bool]

_REFUTED = "v1-refuted.copy"


class Store:
    """Opens shards for one dataset. It pickles as its settings, without what it has learnt."""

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
        self.notes = SharedNotes(cache)
        self._working_directory = os.getcwd()
        self._checked_versions: dict[tuple[int, str], tuple[int | None, str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "remote"}
        return state | {"counts": Counter(), "_checked_versions": {}}

    @lazy_property
    def remote(self) -> "Remote":
        from wids.remote.client import Remote  # local data never pays for these imports

        return Remote(self.credentials, self.counts, self.notes)

    @property
    def has_localname(self) -> bool:
        return self._localname is not None

    def local_path(self, url: str) -> str | None:
        """The user's own file for `url`, if there is one."""
        if self._localname is not None and (name := self._localname(url)):
            path = os.path.join(self._working_directory, name)
            if os.path.isfile(path):
                return path
        if urls.is_local(url):
            path = os.path.join(self._working_directory, urls.local_path(url))
            # PurePath keeps "..", which matters through a symlink, but takes four times as long.
            return path if path == os.path.normpath(path) else str(PurePath(path))
        return None

    @delay_fork()
    def open(
        self, ref: ShardRef, *, spare: Container[str] | None = None, bad: ShardFile | None = None
    ) -> ShardFile:
        """Open a shard, downloading it if need be. `spare` is as in `Destination`.

        The copy `bad` is made again, unless another process has replaced it already.
        """
        if (path := self.local_path(ref.url)) is not None:
            return self._open_local(path, ref, bad)

        def fetch(to: Destination) -> ShardFile:
            from wids.cache.download import download

            copy = download(self.remote.origin(ref.url), ref, to)
            self._checked_versions[os.getpid(), ref.url] = copy.provenance[:2]
            return copy

        entry = self.cache.shard_entry(ref.url)
        return self._copy(entry, ref, lambda found: self._is_current(ref, found), fetch, spare, bad)

    @delay_fork()
    def open_if_here(self, ref: ShardRef) -> ShardFile | None:
        """Open a shard if that takes no download."""
        if (path := self.local_path(ref.url)) is not None:
            return self._open_local(path, ref, None)
        entry = self.cache.shard_entry(ref.url)
        return self._marked(_find_copy(entry, lambda found: self._is_current(ref, found), None))

    def checked_version(self, url: str) -> tuple[int | None, str] | None:
        """A remote file's size and the `digest` of its ETag. Each process asks the origin once.

        None means that a cached copy may be used unchecked: the URL is immutable, or the host is
        down.
        """
        key = os.getpid(), url
        if key not in self._checked_versions and (version := self.remote.version(url)):
            self._checked_versions[key] = version.size, digest(version.tag)
        return self._checked_versions.get(key)

    def version(self, url: str) -> tuple[int | None, str]:
        """Like `checked_version`, but it waits out an outage or raises, and never returns None."""
        key = os.getpid(), url
        if key not in self._checked_versions:
            size, tag = self.remote.ask(url, lambda origin: origin.version())
            self._checked_versions[key] = size, digest(tag)
        return self._checked_versions[key]

    def prefetch_versions(self, names: Iterable[str]) -> None:
        """Ask at once for what `version` and `checked_version` are about to ask one by one."""
        due = [url for url in names if (os.getpid(), url) not in self._checked_versions]
        for url, answer in self.remote.ask_all_once(due, methodcaller("fetch_version")).items():
            if not isinstance(answer, DownloadError):
                self._checked_versions[os.getpid(), url] = answer.size, digest(answer.tag)

    def known_size(self, url: str) -> int | None:
        """A remote file's size, if this process has been told it."""
        return self._checked_versions.get((os.getpid(), url), (None,))[0]

    def has_copy(self, ref: ShardRef) -> bool:
        """Whether the cache holds some version of a remote shard. Makes no request."""
        return any(name.endswith(".tar") for name in self.cache.shard_entry(ref.url).files())

    def refute_hint(self, url: str) -> None:
        """Record that a shard's keys were taken from a wrong hint, so that no table keeps them."""
        self.cache.save(self.cache.index_entry(f"refuted {url}"), _REFUTED, os.urandom(16))

    def refutation(self, url: str) -> bytes:
        """A token for the versions of cached tables: empty at first, new after `refute_hint`."""
        return self.cache.index_entry(f"refuted {url}").read(_REFUTED)

    def _is_current(self, ref: ShardRef, found: Provenance) -> bool:
        if ref.filesize not in (None, found.stored_bytes):
            return False
        if ref.md5sum:
            return found.md5sum == ref.md5sum
        size, tag = self.checked_version(ref.url) or found[:2]
        return tag == found.version and size in (None, found.stored_bytes)

    def _open_local(self, path: str, ref: ShardRef, bad: ShardFile | None) -> ShardFile:
        with ExitStack() as stack:
            file = stack.enter_context(open_shard(path))
            stamp = Stamp.of(file.fileno())
            stamp.settle()
            own = ShardFile(file, path, Provenance(stamp.size))
            ref.check_size(own.stamp.size)
            if not (compression := sniff_compression(file)):
                stack.pop_all()
                return own

            wanted = Provenance(own.stamp.size, digest(repr(own.stamp)))
            # Nodes that share a cache may each have a file of their own at this path.
            entry = self.cache.shard_entry(f"{path} {own.stamp.inode}")
            try:
                copy = self._copy(
                    entry,
                    ref,
                    lambda found: found == wanted,
                    lambda to: unpack(file, compression, wanted, to),
                    None,
                    bad,
                )
            except OSError as error:
                raise ShardError(
                    f"{ref.label} cannot be unpacked into {self.cache.directory}: "
                    f"{error.strerror or error}. Free some space, or set cache_dir."
                ) from error
            copy.original = own
            return copy

    def _copy(
        self,
        entry: CacheEntry,
        ref: ShardRef,
        accept: Accept,
        make: Callable[[Destination], ShardFile],
        spare: Container[str] | None,
        bad: ShardFile | None,
    ) -> ShardFile:
        """Find a copy, or be the one process on this machine that makes it."""
        if (copy := _find_copy(entry, accept, bad)) is None:
            with self.cache.lock(entry, f"fetch {ref.label}") as lock:
                self.cache.space.sweep_drafts(of=entry.name)
                to = Destination(self.cache, entry, lock, ref.label, self.counts, self.keep, spare)
                copy = _find_copy(entry, accept, bad) or make(to)
        self._marked(copy)
        return copy

    def _marked(self, copy: ShardFile | None) -> ShardFile | None:
        if copy and copy.entry and copy.path:
            copy.entry.touch()
            if self.keep:
                with suppress(OSError):
                    Path(copy.entry.path, KEEP_MARK).touch()
        return copy


def _find_copy(entry: CacheEntry, accept: Accept, bad: ShardFile | None) -> ShardFile | None:
    """Open a finished copy, unless something has written to it. Takes no lock."""
    for name in entry.files():
        if name.endswith(".tar") and accept(provenance := Provenance.of_file_name(name)):
            path = os.path.join(entry.path, name)
            with suppress(OSError), ExitStack() as stack:  # it may just have been evicted
                file = stack.enter_context(open(path, "rb", buffering=0))
                copy = ShardFile(file, path, provenance, entry)
                is_intact = name == provenance.file_name(copy.stamp.mtime_ns // 10**9)
                is_bad = bad and (bad.path, bad.stamp.inode) == (path, copy.stamp.inode)
                if is_intact and not is_bad:
                    stack.pop_all()
                    return copy
    return None
