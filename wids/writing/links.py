"""How a descriptor names files, so that it loads from any folder and moves with its data."""

import itertools
import os
from collections.abc import Sequence

from wids import urls
from wids.urls import without_password

INDEX_FOLDER = ".wids"


def name_from(folder: str, url: str) -> str:
    """The name that means `url` under `folder`: relative, unless they have nothing in common."""
    name = _name_inside(folder, url)
    if name is None and urls.is_local(folder) and urls.is_local(url):
        name = _name_by_way_of_parents(folder, url)
    if name is None:
        # Descriptors get published, and readers can pass a password in `storage_options`.
        return without_password(url)
    # A colon would make the beginning of a name read as a protocol.
    return f"./{name}" if ":" in name.partition("/")[0] else name


def shard_names(shard_urls: Sequence[str], folder: str, base: str) -> list[str]:
    """Name shards for a descriptor in `folder`, whose `base` may be a place they have yet to reach.

    Such a base stands for the descriptor's folder, or else for the folder that holds the shards.
    """
    if base:
        anchors = (base, folder, _common_folder(shard_urls))
        holding = (at for at in anchors if all(_name_inside(at, url) for url in shard_urls))
        folder = next(holding, base)
    return [name_from(folder, url) for url in shard_urls]


def index_folder_name(folder: str, base: str) -> str:
    """What entries under `base` call the index folder of a descriptor in `folder`."""
    name = name_from(base or folder, urls.join(folder, INDEX_FOLDER))
    # A local path would keep the descriptor from loading once it is uploaded, so under a remote
    # base the index folder is expected to follow the shards.
    return INDEX_FOLDER if urls.is_local(folder) and not urls.is_local(base) else name


def base_name(folder: str, base: str) -> str:
    """A base as the user gave it, relative to the working directory, as a descriptor records it."""
    if not urls.is_local(base):
        return without_password(base)
    return base if os.path.isabs(base) else name_from(folder, urls.absolute(base))


def _name_inside(folder: str, url: str) -> str | None:
    if urls.is_local(folder) != urls.is_local(url):
        return None
    if urls.is_local(url):
        folder, url = (urls.absolute(path).replace(os.sep, "/") for path in (folder, url))
    start, url = without_password(folder).rstrip("/") + "/", without_password(url)
    return url.removeprefix(start) if url.startswith(start) else None


def _name_by_way_of_parents(folder: str, url: str) -> str:
    # ".." leaves the folder that a symlink points to, not the one that holds the link.
    parent, name = os.path.split(urls.absolute(url))
    start, path = os.path.realpath(folder), os.path.join(os.path.realpath(parent), name)
    if start.split(os.sep)[:2] != path.split(os.sep)[:2]:
        return urls.absolute(url)
    return os.path.relpath(path, start).replace(os.sep, "/")


def _common_folder(shard_urls: Sequence[str]) -> str:
    paths = {tuple(urls.parent(url).replace(os.sep, "/").split("/")) for url in shard_urls}
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return "/".join(names[0] for names in shared) or "/"
