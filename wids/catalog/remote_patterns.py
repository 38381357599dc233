"""Folders and globs on servers and object stores."""

import glob

from wids import urls
from wids.cache import answers
from wids.cache.store import Store
from wids.catalog.place import Place


def is_remote_pattern(url: str) -> bool:
    if url.startswith(urls.PIPE) or urls.is_chained(url):
        return False
    path = urls.without_query(url)[len(urls.root(url)) :]
    magic = "*" in path if urls.scheme(url) in urls.HTTP_SCHEMES else glob.has_magic(path)
    return magic or path.endswith("/") or not path


def list_remote(url: str, store: Store) -> list[str]:
    is_plain_store = urls.scheme(url) not in ("pipe", *urls.HTTP_SCHEMES) and not urls.is_chained(
        url
    )
    # Object stores have no folders to ask about, so a name with no ending may be one.
    may_be_folder = is_plain_store and "." not in urls.file_name(url)
    if not (is_remote_pattern(url) or may_be_folder):
        return [url]
    if "*" in url or (is_plain_store and glob.has_magic(url)):
        literal = is_plain_store and url in answers.glob(store, glob.escape(url))
        found = [url] if literal else answers.glob(store, url)
    else:
        listed = answers.glob(store, url.rstrip("/") + "/*")
        found = [each for each in listed if urls.is_named_like_tar(each)]
        if not listed and not url.endswith("/"):
            return [url]
    # The listing is the server's word, so it is held to the rules for descriptors.
    listing = Place(urls.redact(url), file=url)
    return [listing.resolve(each) for each in found if not urls.file_name(each).startswith(".")]
