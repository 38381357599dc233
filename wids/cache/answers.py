"""Descriptors and listings from origins. The last answer is kept, so a warm cache works offline."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from wids import urls
from wids.cache.store import Store
from wids.index import container
from wids.index.container import DamagedIndexError

if TYPE_CHECKING:
    from wids.remote.origin import Origin

_MAGIC, _FILE_NAME = b"WIDSCOPY", "v1.copy"
_EXISTS = b"+"


def peek(store: Store, url: str, size: int) -> bytes | None:
    """The beginning of a file. None if there is none, as when `url` is a folder in a store."""
    from wids.remote.origin import MissingError

    def begin(origin: "Origin") -> bytes:
        try:
            return _EXISTS + origin.read(size)[:size]
        except MissingError:
            return b""

    answer = _remembered(store, url, f"first {size}", begin)
    return answer.removeprefix(_EXISTS) if answer else None


def read_whole(store: Store, url: str, most_bytes: int) -> bytes:
    """A small file, such as a descriptor. Stops soon after `most_bytes`."""
    return _remembered(store, url, "whole", lambda origin: origin.read(most_bytes))


def glob(store: Store, pattern: str) -> list[str]:
    # Matches are stored without the pattern's beginning, which may hold a password.
    def find(origin: "Origin") -> bytes:
        return json.dumps([url[len(urls.root(url)) :] for url in origin.glob()]).encode()

    paths = json.loads(_remembered(store, pattern, "glob", find))
    return [urls.root(pattern) + path for path in paths]


def _remembered(store: Store, url: str, name: str, question: Callable[["Origin"], bytes]) -> bytes:
    entry = store.cache.index_entry(f"{name} {url}")
    stored = entry.read(_FILE_NAME)
    try:
        last = stored[container.unpack(_MAGIC, stored, 1)[0]]
    except DamagedIndexError:
        last = None
    if last is not None and urls.is_immutable(url):
        return last
    ask = store.remote.ask if last is None else store.remote.ask_if_reachable
    answer = ask(url, question)
    if answer is None:
        return last or b""
    if answer != last:
        store.cache.save(entry, _FILE_NAME, container.pack(_MAGIC, [answer]))
    return answer
