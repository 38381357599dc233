"""Files on fsspec's blocking back ends, such as sftp and ftp.

Such a file system is one connection, which takes one call at a time and never reconnects. So each
call borrows one from a pool, on a thread, and a connection that fails is closed.
"""

import asyncio
import ftplib
import posixpath
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from os.path import getsize
from typing import Any, TypeVar

import fsspec

from wids import urls
from wids.process import per_process
from wids.remote import libraries, loop
from wids.remote.filesystems import FsspecOrigin, StoreOrigin
from wids.remote.host import Host
from wids.remote.origin import Origin
from wids.waiting import stall_seconds

T = TypeVar("T")

_CHUNK_BYTES = 1 << 20
_MAX_CONNECTIONS = 4
"""For short calls; each download has one more. By default, sshd drops the 11th pending login."""


class _Pool:
    def __init__(self) -> None:
        self.idle: list[Any] = []
        self.busy: list[Any] = []
        """Held, so that a forked child never collects one and closes it for the parent too."""
        self.turns = asyncio.Semaphore(_MAX_CONNECTIONS)


_pools = per_process(dict[str, _Pool])
_chained = per_process(dict[str, tuple[Any, str]])


class BlockingOrigin(FsspecOrigin):
    most_requests = _MAX_CONNECTIONS
    can_cancel = False

    async def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        def work(file_system: Any) -> Any:
            file_system.invalidate_cache()
            return getattr(file_system, method)(*arguments, **options)

        return await self._on_a_connection(work)

    async def fetch(self, start: int, end: int) -> bytes:
        return await self._on_a_connection(lambda system: b"".join(self.stream(system, start, end)))

    def write(self, data: bytes) -> None:
        self._store(lambda file_system, hidden: file_system.pipe_file(hidden, data), len(data))

    def upload(self, path: str) -> None:
        self._store(lambda file_system, hidden: file_system.put_file(path, hidden), getsize(path))

    def chunks(self, offset: int, size: int | None) -> Iterator[bytes]:
        def download() -> Generator[bytes, None, None]:
            with self.connection() as file_system:
                yield from self.stream(file_system, offset, size)

        stream = download()
        while chunk := self.run(
            libraries.call(self, loop.in_thread(next, stream, b""), _CHUNK_BYTES)
        ):
            self.counts["bytes"] += len(chunk)
            yield chunk

    def stream(self, file_system: Any, start: int, end: int | None) -> Iterator[bytes]:
        """Read in chunks up to `end`, or to the end of the file if that comes first."""
        with file_system.open(self.path, "rb") as file:
            file.seek(start)
            yield from _in_chunks(file.read, start, end)

    def connect(self) -> Any:
        return self.back_end(**self.settings)

    def disconnect(self, file_system: Any) -> None:
        """Close a connection that may be broken."""

    @contextmanager
    def connection(self) -> Iterator[Any]:
        pool = self._pool
        try:
            file_system = pool.idle.pop()
        except IndexError:
            file_system = self.connect()
        pool.busy.append(file_system)
        try:
            yield file_system
        except FileNotFoundError:
            pool.idle.append(file_system)
            raise
        except BaseException:
            # Whatever closed this one, a restart or an idle timeout, has closed the others too.
            stale, pool.idle = pool.idle, []
            for broken in (file_system, *stale):
                with suppress(Exception):
                    self.disconnect(broken)
            raise
        else:
            pool.idle.append(file_system)
        finally:
            pool.busy.remove(file_system)

    async def _on_a_connection(self, work: Callable[[Any], T]) -> T:
        def borrow() -> T:
            with self.connection() as file_system:
                return work(file_system)

        async with self._pool.turns:
            return await loop.in_thread(borrow)

    def _store(self, put: Callable[[Any, str], object], size: int) -> None:
        """Write under a hidden name and rename, since these back ends show unfinished files."""

        def work(file_system: Any) -> None:
            folder = posixpath.dirname(self.path)
            hidden = posixpath.join(folder, f".{uuid.uuid4().hex}.tmp")
            file_system.invalidate_cache()
            file_system.makedirs(folder, exist_ok=True)
            try:
                put(file_system, hidden)
                file_system.mv(hidden, self.path)
            except BaseException:
                with suppress(Exception):
                    file_system.rm_file(hidden)
                raise

        self.run(libraries.call(self, self._on_a_connection(work), size))

    @property
    def _pool(self) -> _Pool:
        key = repr((self.back_end, self.settings))
        return _pools().get(key) or _pools().setdefault(key, _Pool())


class _LoginOrigin(BlockingOrigin):
    def split_url(self) -> tuple[str, dict[str, Any]]:
        # fsspec would take a "#" or "?" in a file's name for a setting.
        root = urls.root(self.url)
        return self.url[len(root) :] or "/", self.back_end._get_kwargs_from_urls(root + "/")


class SftpOrigin(_LoginOrigin):
    def connect(self) -> Any:
        seconds = stall_seconds()
        timeouts = dict.fromkeys(("timeout", "banner_timeout", "auth_timeout"), seconds)
        file_system = self.back_end(**(timeouts | self.settings))
        file_system.ftp.get_channel().settimeout(seconds)
        return file_system

    def disconnect(self, file_system: Any) -> None:
        file_system.client.close()

    def stream(self, file_system: Any, start: int, end: int | None) -> Iterator[bytes]:
        with file_system.ftp.open(self.path, "rb") as file:
            size = file.stat().st_size
            end = size if end is None else min(end, size)
            # Unlike read(), readv() does not wait for each 32 kB before it asks for the next.
            for at in range(start, end, _CHUNK_BYTES):
                yield from file.readv([(at, min(_CHUNK_BYTES, end - at))])


class FtpOrigin(_LoginOrigin):
    def connect(self) -> Any:
        return self.back_end(**({"timeout": stall_seconds()} | self.settings))

    def disconnect(self, file_system: Any) -> None:
        file_system.ftp.close()

    def stream(self, file_system: Any, start: int, end: int | None) -> Iterator[bytes]:
        # fsspec ends a partial read with ABOR, and then waits for a reply that may never come.
        # Closing the data connection always gets exactly one.
        file_system.ftp.voidcmd("TYPE I")
        transfer = file_system.ftp.transfercmd(f"RETR {self.path}", start or None)
        with closing(transfer), transfer.makefile("rb") as file:
            yield from _in_chunks(file.read, start, end)
        with suppress(ftplib.error_temp):
            file_system.ftp.voidresp()


class ChainedOrigin(BlockingOrigin):
    """`simplecache::s3://...` and the like. Calls share one file system, which may hold a cache."""

    @contextmanager
    def connection(self) -> Iterator[Any]:
        if (key := repr((self.url, self.options))) not in _chained():
            made = fsspec.core.url_to_fs(self.url, **self.options, skip_instance_cache=True)
            _chained().setdefault(key, made)
        file_system, self.path = _chained()[key]
        yield file_system


def fsspec_origin(url: str, options: dict[str, Any], advice: str, host: Host) -> Origin:
    """The origin for any URL that fsspec knows."""
    if urls.is_chained(url):
        return ChainedOrigin(url, options, advice, host)
    by_scheme = {"sftp": SftpOrigin, "ssh": SftpOrigin, "ftp": FtpOrigin}
    origin = by_scheme.get(urls.scheme(url), BlockingOrigin)(url, options, advice, host)
    return StoreOrigin(url, options, advice, host) if origin.back_end.async_impl else origin


def _in_chunks(read: Callable[[int], bytes], start: int, end: int | None) -> Iterator[bytes]:
    while end is None or start < end:
        if not (chunk := read(_CHUNK_BYTES if end is None else min(_CHUNK_BYTES, end - start))):
            return
        start += len(chunk)
        yield chunk
