"""Folders and globs on servers and object stores."""

import glob

from wids import urls
from wids.cache import answers
from wids.cache.store import Store
from wids.catalog.place import Place


def is_remote_pattern(url: str) -> bool:
    if url.startswith(urls.PIPE) or urls.is_chained(url):
        return False
    in_hub = urls.hub_path(url)
    path = in_hub.path if in_hub else urls.without_query(url)[len(urls.root(url)) :]
    magic = "*" in path if urls.scheme(url) in urls.HTTP_SCHEMES else glob.has_magic(path)
    return magic or path.endswith("/") or not path


def list_remote(url: str, store: Store) -> list[str]:
    is_plain_store = urls.scheme(url) not in ("pipe", *urls.HTTP_SCHEMES) and not urls.is_chained(
        url
    )
    # Object stores have no folders to ask about, so any name but a tar's may be one.
    names_file = urls.is_named_like_tar(url) or urls.without_query(url) != url
    may_be_folder = is_plain_store and not names_file
    if not (is_remote_pattern(url) or may_be_folder):
        return [url]
    if "*" in url or (is_plain_store and glob.has_magic(url)):
        found = answers.glob(store, url)
        # A file may have just this name. With brackets in it, it does not match itself.
        exact = answers.glob(store, glob.escape(url)) if is_plain_store and "[" in url else found
        found = [url] if url in exact else found
    else:
        listed = _list_folder(url, store)
        found = [each for each in listed if urls.is_named_like_tar(each)]
        if not listed and not url.endswith("/"):
            return [url]
    # The names come from the server, so they are trusted no more than a remote descriptor's.
    listing = Place(urls.redact(url), file=url)
    return [listing.resolve(each) for each in found if not urls.file_name(each).startswith(".")]


def _list_folder(url: str, store: Store) -> list[str]:
    from wids.remote.origin import RefusedError

    try:
        return answers.glob(store, url.rstrip("/") + "/*")
    except RefusedError:
        if is_remote_pattern(url) or "." not in urls.file_name(url):
            raise
        return []  # it is named like a file, and reading one takes no right to list
