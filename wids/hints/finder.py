"""Finding out which kinds of hint lie beside a dataset's shards, and fetching them."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import compress
from operator import methodcaller
from typing import TypeVar
from urllib.parse import quote

from wids import limits, urls
from wids.cache.store import Store
from wids.errors import DownloadError
from wids.hints.formats import COUNTS, OFFSETS, SIZES, Hint, HintError, parse_sizes
from wids.process import in_threads, per_process
from wids.ref import ShardRef
from wids.remote.origin import MissingError, PassingError
from wids.remote.retry import Retry
from wids.waiting import result_of

T = TypeVar("T")
logger = logging.getLogger("wids")

_PARSERS = COUNTS | OFFSETS
_KINDS = (SIZES, *_PARSERS)
_MAX_WARNINGS = 5
_BATCH_BYTES, _LEAST_BYTES = 256 << 20, 512 << 10
"""The most that a batch of hints may take, and the least that each is allowed in it."""


class HintFinder:
    """Fetches hints. A kind of hint is `SIZES`, or a key of `COUNTS` or `OFFSETS`.

    The kinds that a host has are noted in the cache, so that only one of a dataset's processes has
    to look for them. Threads may share this.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kinds: dict[str, list[str]] = {}
        self._sizes: dict[str, dict[str, int]] = {}
        self._fetched: dict[str, Hint | None] = {}
        """The hints that `look` fetched, by URL, so that they are not fetched again."""
        self._ahead: dict[str, bytes | None] = {}
        """The files of the present batch, not yet parsed. None for a missing one."""
        self._largest = 0
        self._has_given_up = False
        """Once a hint has failed for good, later ones get no pauses: thousands may be missing."""
        self._making = per_process(dict[str, Future[None]])
        self._set_aside: set[str] = set()

    def look(self, refs: Sequence[ShardRef]) -> None:
        """Look for every kind beside the first and last shard of each dataset and host."""
        refs = list(filter(may_have_hints, refs))
        firsts = {scope_of(ref): ref for ref in reversed(refs)}
        for scope, last in {scope_of(ref): ref for ref in refs}.items():
            self._once(self._kinds, scope, partial(self._probe, scope, firsts[scope], last))

    def kinds(self, ref: ShardRef) -> list[str]:
        self.look([ref])
        return self._kinds[scope_of(ref)] if may_have_hints(ref) else []

    def hints(self, ref: ShardRef, wanted: Iterable[str]) -> Iterator[tuple[str, Hint]]:
        """Fetch those of the `wanted` kinds that the shard has, one by one, each with its URL."""
        for kind in wanted:
            if kind in self.kinds(ref) and (hint := self._hint(ref, kind)):
                yield url_beside(ref.url, kind), hint

    def in_batches(self, refs: Sequence[ShardRef], kind: str) -> Iterator[Sequence[ShardRef]]:
        """Yield as many shards at a time as have their hints of this kind fetched together."""
        start = 0
        while start < len(refs):
            most_bytes = min(_LEAST_BYTES + 2 * self._largest, limits.MAX_HINT_BYTES)
            batch = refs[start : start + _BATCH_BYTES // most_bytes]
            names = [url_beside(ref.url, kind) for ref in batch if kind != SIZES]
            due = [url for url in names if url not in self._fetched]
            answers = self._store.remote.ask_all_once(due, methodcaller("fetch_whole", most_bytes))
            self._ahead = {
                url: None if isinstance(data, DownloadError) else data
                for url, data in answers.items()
                if isinstance(data, DownloadError) or len(data) <= most_bytes
            }
            yield batch
            start += len(batch)

    def set_aside(self, url: str, error: Exception) -> None:
        """Log, once for each file, why it is not used."""
        if url not in self._set_aside:
            self._set_aside.add(url)
            level = logging.WARNING if len(self._set_aside) <= _MAX_WARNINGS else logging.INFO
            logger.log(level, "%s is not used: %s.", urls.redact(url), str(error).rstrip("."))

    def _probe(self, scope: str, first: ShardRef, last: ShardRef) -> list[str]:
        if noted := self._store.notes.get(scope):
            return list(json.loads(noted))
        # Guesses give up quickly, so an outage must be waited out first, or it costs a full pass.
        if not self._store.has_copy(first):
            with suppress(MissingError):
                self._store.version(first.url)
        tries = {url_beside(ref.url, kind): kind for kind in _KINDS for ref in (first, last)}

        def is_there(url: str) -> bool:
            if tries[url] == SIZES:
                self._sizes[url] = self._read(url, parse_sizes, None) or {}
                return bool(self._sizes[url])
            self._fetched[url] = self._read(url, _PARSERS[tries[url]], None)
            return bool(self._fetched[url])

        found = in_threads(is_there, list(tries), len(tries))
        kinds = sorted(set(compress(tries.values(), found)))
        self._store.notes[scope] = json.dumps(kinds)
        return kinds

    def _hint(self, ref: ShardRef, kind: str) -> Hint | None:
        url = url_beside(ref.url, kind)
        if kind == SIZES:
            read = partial(self._read, url, parse_sizes, ref.url)
            sizes = self._once(self._sizes, url, lambda: read() or {})
            return Hint(samples=sizes.get(urls.file_name(ref.url), 0))
        if url in self._fetched:
            return self._fetched[url]
        return self._read(url, _PARSERS[kind], ref.url)

    def _read(self, url: str, parse: Callable[[bytes], T], shard: str | None) -> T | None:
        """None unless the file is there and sound. `shard` is the URL of the one beside it.

        Without `shard`, the name is only a guess and may be of another file, so nothing is logged.
        """
        try:
            data = self._ahead.pop(url, b"")
            if data == b"":
                data = self._fetch(url, shard)
            self._largest = max(self._largest, len(data or b""))
            if data is not None and len(data) > limits.MAX_HINT_BYTES:
                raise HintError(f"it is past the limit of {limits.MAX_HINT_BYTES} bytes")
            return None if data is None else parse(data)
        except HintError as error:
            if shard:
                self.set_aside(url, error)
            return None

    def _fetch(self, url: str, shard: str | None) -> bytes | None:
        """None if it is missing. Raises `HintError` if its server fails, but serves the shard."""
        remote = self._store.remote
        origin = remote.origin(url)

        def attempt() -> bytes | None:
            try:
                return origin.read(limits.MAX_HINT_BYTES)
            except PassingError:
                raise
            except DownloadError:
                return None  # not retried: a bucket that may not be listed says 403 for 404

        try:
            if self._has_given_up:
                return attempt()
            return Retry(origin, optional=True).persist(attempt)
        except PassingError as error:
            if error.wait_seconds:  # a server that names a time has a quota
                return Retry(origin).persist(attempt)
        # Some servers answer 500 for any missing file. Only in an outage does the shard fail too,
        # and asking for its version waits that out.
        if shard:
            with suppress(MissingError):
                remote.ask(shard, methodcaller("version"))
        try:
            return attempt()
        except PassingError as error:
            self._has_given_up = True
            raise HintError(str(error).removeprefix(f"{origin.label}: ")) from None

    def _once(self, values: dict[str, T], key: str, make: Callable[[], T]) -> T:
        """Of threads that want the same value, one makes it and the others wait."""
        if key not in values:
            own: Future[None] = Future()
            if (making := self._making().setdefault(key, own)) is own:
                try:
                    values[key] = values[key] if key in values else make()
                    own.set_result(None)
                except BaseException as error:
                    own.set_exception(error)
                finally:
                    del self._making()[key]
            result_of(making)
        return values[key]


def may_have_hints(ref: ShardRef) -> bool:
    """The files beside one version of an object would describe its latest."""
    url, scheme = ref.url, urls.scheme(ref.url)
    is_version = scheme not in urls.HTTP_SCHEMES and urls.without_query(url) != url
    return urls.is_named_like_tar(url) and not (
        scheme == "pipe" or urls.is_chained(url) or is_version
    )


def url_beside(shard: str, kind: str) -> str:
    """An HTTP query is kept, since a token may serve a whole folder."""
    bare = urls.without_query(shard)
    name = kind if kind == SIZES else urls.shard_stem(shard) + kind
    if urls.scheme(shard) in urls.HTTP_SCHEMES:
        name = quote(name, errors="surrogateescape") + shard[len(bare) :]
    return f"{bare.rpartition('/')[0]}/{name}"


def scope_of(ref: ShardRef) -> str:
    return f"hints {ref.dataset} {urls.host(ref.url)}"
