"""What one name means: a descriptor, a shard, a folder of shards, or a pattern."""

import glob
import itertools
import math
import os
import re

import braceexpand

from wids import limits, urls
from wids.cache import answers
from wids.cache.store import Store
from wids.catalog.remote_patterns import is_remote_pattern, list_remote
from wids.errors import DescriptorError
from wids.tar.header import BLOCK, is_header


def is_descriptor(name: str, store: Store) -> bool:
    """Go by the ending where that tells, and else by how the file begins."""
    path = store.local_path(name)
    if urls.without_query(name).lower().endswith(".json"):
        return not (path and os.path.isdir(path))
    if path is not None:
        if not os.path.isfile(path):
            return False
        try:
            with open(path, "rb") as file:
                beginning = file.read(BLOCK)
        except OSError:
            return False  # opening it as a shard says why
    elif urls.is_named_like_tar(name) or is_remote_pattern(name) or _expand_braces(name) != [name]:
        return False
    else:
        from wids.remote.origin import MissingError

        try:
            beginning = answers.peek(store, name, BLOCK)
        except MissingError:
            return False
    # Strip white space, byte order marks, and the NULs of UTF-16.
    opens_as_json = beginning.lstrip(b" \t\r\n\xef\xbb\xbf\xff\xfe\0").startswith((b"{", b"["))
    return opens_as_json and not is_header(beginning) and not urls.is_named_like_tar(name)


def expand(name: str, store: Store) -> list[str]:
    """The shards that a name means. Braces keep their order; folders and globs are sorted."""
    path = store.local_path(name)
    if path is not None and os.path.exists(path):
        return _expand_wildcards(name, store)
    return [url for each in _expand_braces(name) for url in _expand_wildcards(each, store)]


def _expand_braces(pattern: str) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    # braceexpand lists a whole range before it yields anything.
    spans = (abs(int(a) - int(b)) + 1 for a, b in re.findall(r"\{(-?\d+)\.\.(-?\d+)", pattern))
    names = []
    if (size := math.prod(spans)) <= limits.MAX_PATTERN_SHARDS:
        try:
            expansion = braceexpand.braceexpand(pattern, escape=False)
            names = list(itertools.islice(expansion, limits.MAX_PATTERN_SHARDS + 1))
        except ValueError:  # unbalanced braces
            return [pattern]
    if max(size, len(names)) > limits.MAX_PATTERN_SHARDS:
        raise DescriptorError(
            f"{urls.redact(pattern)} names more than {limits.MAX_PATTERN_SHARDS} shards. "
            "Check its range."
        )
    return names


def _expand_wildcards(name: str, store: Store) -> list[str]:
    path = store.local_path(name)
    if path is None:
        found = list_remote(name, store)
    elif os.path.isdir(path):
        files = (os.path.join(urls.local_path(name), file) for file in _visible(path))
        found = [file for file in files if urls.is_named_like_tar(file) and not os.path.isdir(file)]
    elif os.path.lexists(path) or not glob.has_magic(name):
        return [name]
    else:
        matches = glob.glob(urls.local_path(name), recursive=True)
        found = [match for match in matches if not os.path.isdir(match)]
        # A file that happens to be called "pipe:..." is still a file.
        found = [match if urls.is_local(match) else os.path.join(".", match) for match in found]
    if found != [name]:
        found = [url for url in found if not url.endswith(".json")]
    if not found:
        raise DescriptorError(f"{urls.redact(name)} matches no shard. Check the path or pattern.")
    return sorted(found)


def _visible(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError as error:
        raise DescriptorError(
            f"{urls.redact(folder)} cannot be listed: {error.strerror}."
        ) from error
