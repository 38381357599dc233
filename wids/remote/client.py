"""One dataset's requests: choosing each URL's back end, and calling it with retries."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from wids import urls
from wids.errors import DownloadError
from wids.forking import delay_fork
from wids.process import in_threads
from wids.remote.batch import Batch
from wids.remote.batch import RangeRequest as RangeRequest
from wids.remote.credentials import Credentials
from wids.remote.host import Host, Notes, max_connections
from wids.remote.lanes import in_lanes
from wids.remote.origin import MissingError, Origin, PassingError, RefusedError, Version
from wids.remote.retry import Retry

T = TypeVar("T")
logger = logging.getLogger("wids")

_OFFLINE_SECONDS = 60
_MAX_ORIGINS = 16_384
_IDLE_CONNECTION_SECONDS = 15
"""How long aiohttp keeps a connection that nothing uses."""
_WRITES_AT_ONCE = 8
_QUESTIONS_AT_ONCE = 128


class Remote:
    """Safe to share among threads, and to use on both sides of a fork."""

    def __init__(
        self, credentials: Credentials, counts: Counter[str], notes: Notes | None = None
    ) -> None:
        self._credentials = credentials
        self._counts = counts
        self._notes: Notes = {} if notes is None else notes
        self._origins: dict[str, Origin] = {}
        self._hosts: dict[str, Host] = {}
        self._made_under = os.getpid(), credentials.revision

    def origin(self, url: str) -> Origin:
        """The origin of `url`. Recent ones are kept, so this is cheap to call for each batch."""
        if self._made_under != (present := (os.getpid(), self._credentials.revision)):
            self._origins, self._hosts, self._made_under = {}, {}, present
        return self._origins.get(url) or self._new_origin(url)

    def version(self, url: str) -> Version | None:
        """The file's present version, or None if a cached copy should serve unchecked."""
        if urls.is_immutable(url):
            return None
        return self.ask_if_reachable(url, lambda origin: origin.version())

    @delay_fork()
    def ask(self, url: str, question: Callable[[Origin], T]) -> T:
        """Return `question(origin)` for the origin of `url`, retrying after temporary faults."""
        origin = self.origin(url)
        return Retry(origin).persist(lambda: question(origin))

    @delay_fork()
    def ask_if_reachable(self, url: str, question: Callable[[Origin], T]) -> T | None:
        """Like `ask`, for when a cached answer exists. None if the host is down or refuses us."""
        origin = self.origin(url)
        if time.monotonic() < origin.host.offline_until:
            return None
        try:
            return Retry(origin, optional=True).persist(lambda: question(origin))
        except MissingError:
            raise
        except (PassingError, RefusedError) as error:
            # Spare a thousand shards the same wait.
            origin.host.offline_until = time.monotonic() + _OFFLINE_SECONDS
            logger.warning("Using this host's cached files unchecked: %s", error)
            return None

    @delay_fork()
    def ask_all_once(
        self, names: Sequence[str], question: Callable[[Origin], Awaitable[T]]
    ) -> dict[str, T | DownloadError]:
        """Ask many URLs together, without retries. Those that meet a temporary fault get no answer.

        The requests run as coroutines, since switching threads for each would cost more than the
        request.
        """
        origins = [self.origin(url) for url in names]
        waiting = deque(each for each in origins if time.monotonic() >= each.host.offline_until)
        answers: dict[str, T | DownloadError] = {}

        async def attempt(origin: Origin) -> None:
            answers[origin.url] = await question(origin)

        if waiting:
            lanes = min(
                len(waiting), waiting[0].most_requests or _QUESTIONS_AT_ONCE, max_connections()
            )
            for origin, error in waiting[0].run(in_lanes(attempt, waiting, lanes)):
                if not isinstance(error, PassingError):
                    answers[origin.url] = error
        return answers

    def read(self, url: str, most_bytes: int) -> bytes:
        """A small file, such as an index. Stops soon after `most_bytes`."""
        return self.ask(url, lambda origin: origin.read(most_bytes))

    @delay_fork()
    def read_ranges(self, requests: Sequence[RangeRequest]) -> list[DownloadError | None]:
        """Make all the requests together. Each gives None, or its last error."""
        batch, now = Batch(requests), time.monotonic()
        for host in batch.hosts:
            host.last_batch_time = now
        # Idle connections hold file descriptors too, so the hosts in use share the allowance.
        since = now - _IDLE_CONNECTION_SECONDS
        in_use = sum(host.last_batch_time > since for host in list(self._hosts.values()))
        return batch.read(max(1, max_connections() // max(1, in_use)))

    def write(self, files: Mapping[str, bytes]) -> None:
        """Store small files of one folder tree, by URL. On the Hub, that is one commit."""
        if files and self.origin(first := next(iter(files))).writes_in_commits:
            self.ask(first, lambda origin: origin.commit(files))
            return

        def write_one(url: str) -> None:
            self.ask(url, lambda origin: origin.write(files[url]))

        list(in_threads(write_one, list(files), _WRITES_AT_ONCE))

    @delay_fork()
    def _new_origin(self, url: str) -> Origin:
        name = _host_name(url)
        host = self._hosts.get(name) or self._hosts.setdefault(
            name, Host(name, self._counts, self._notes)
        )
        options, advice = self._credentials.for_url(url), self._credentials.advice(url)
        origin = _back_end(url)(url, options, advice, host)
        if url.startswith(urls.PIPE):
            return origin  # each download gives it a scratch file of its own
        if len(self._origins) >= _MAX_ORIGINS:
            self._origins = {}
        return self._origins.setdefault(url, origin)


def _back_end(url: str) -> Callable[[str, dict[str, object], str, Host], Origin]:
    """Imports each on first use, since their libraries are slow to load, and some are extras."""
    if url.startswith(urls.PIPE):
        from wids.remote.pipe import PipeOrigin

        return PipeOrigin
    if urls.hub_path(url) or urls.is_hub_file(url):
        from wids.remote.hub import HubFile, HubRepository

        return HubFile if urls.is_hub_file(url) else HubRepository
    if urls.scheme(url) in urls.HTTP_SCHEMES and not urls.is_chained(url):
        from wids.remote.http import HttpOrigin

        return HttpOrigin
    from wids.remote.connections import fsspec_origin

    return fsspec_origin


def _host_name(url: str) -> str:
    """Whom a request goes to, fit for messages."""
    if url.startswith(urls.PIPE):
        url = urls.named_by_command(url) or urls.redact(url).partition(" ")[0]
    if urls.scheme(url) == "hf":
        return "the Hugging Face Hub"
    return urls.host(urls.redact(url)) if "://" in url else url
