"""What one name means: a descriptor, a shard, a folder of shards, or a pattern."""

import glob
import itertools
import math
import os
import re
from functools import partial

import braceexpand

from wids import limits, urls
from wids.cache import answers
from wids.cache.store import Store
from wids.catalog.remote_patterns import is_remote_pattern, list_remote
from wids.errors import DescriptorError
from wids.tar.header import BLOCK, is_header

_BRACES = re.compile(r"\{[^{}]*(,|\.\.)[^{}]*}")
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)(\.\.-?\d+)?}")
_CHECK_ENDS_ABOVE = 100_000
"""Listing more names takes seconds and gigabytes, which a typo in a pattern should not cost."""


def is_one_descriptor(name: str, store: Store) -> bool:
    """Whether `name` is a descriptor, and no pattern for several."""
    if not _is_named_like_json(name):
        return _is_descriptor(name, store)
    if (path := urls.path_if_local(name)) is None:
        return not (_BRACES.search(name) or "*" in urls.without_query(name))
    return not os.path.isdir(path) if os.path.exists(path) else expand(name, store) == [name]


def names_descriptors(name: str, store: Store) -> bool:
    """For a name in a list, where a request for each remote name would be too slow."""
    return (urls.is_local(name) or _is_named_like_json(name)) and _is_descriptor(name, store)


def _is_descriptor(name: str, store: Store) -> bool:
    """Go by the extension where that tells, and else by how the file begins."""
    if urls.is_named_like_tar(name):
        return False
    path = urls.path_if_local(name)
    if _is_named_like_json(name):
        return not (path and os.path.isdir(path))
    if path is not None:
        if not os.path.isfile(path):
            return False
        try:
            with open(path, "rb") as file:
                beginning = file.read(BLOCK)
        except OSError:
            return False  # opening it as a shard says why
    elif is_remote_pattern(name) or _BRACES.search(name):
        return False
    else:
        beginning = answers.peek(store, name, BLOCK) or b""
    # Strip white space, byte order marks, and the NULs of UTF-16.
    opens_as_json = beginning.lstrip(b" \t\r\n\xef\xbb\xbf\xff\xfe\0").startswith((b"{", b"["))
    return opens_as_json and not is_header(beginning)


def expand(name: str, store: Store) -> list[str]:
    """The files that a name means. Braces keep their order; folders and globs are sorted."""
    path = urls.path_if_local(name)
    if path is not None and os.path.exists(path):
        return _expand_wildcards(name, store)
    return [url for each in _expand_braces(name, store) for url in _expand_wildcards(each, store)]


def _is_named_like_json(name: str) -> bool:
    return urls.without_query(name).lower().endswith(".json")


def _expand_braces(pattern: str, store: Store) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    # braceexpand lists a whole range before it yields anything.
    spans = (abs(int(a) - int(b)) + 1 for a, b, _ in _RANGE.findall(pattern))
    names = []
    if (size := math.prod(spans)) <= limits.MAX_PATTERN_SHARDS:
        try:
            if size > _CHECK_ENDS_ABOVE:
                _check_ends(pattern, size, store)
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


def _check_ends(pattern: str, size: int, store: Store) -> None:
    def end_of(numbers: re.Match[str], is_last: bool) -> str:
        bounds = numbers[1], numbers[2]
        is_padded = any(re.match(r"-?0\d", bound) for bound in bounds)
        # A step may pass over the upper bound.
        return bounds[is_last and not numbers[3]].zfill(max(map(len, bounds)) * is_padded)

    for is_last in (False, True):
        narrowed = _RANGE.sub(partial(end_of, is_last=is_last), pattern)
        url = next(iter(braceexpand.braceexpand(narrowed, escape=False)))
        if not _exists(url, store):
            raise DescriptorError(
                f"{urls.redact(pattern)} names {size:,} shards, and {urls.redact(url)} is not "
                "there. Check its range, or use * for the shards that exist."
            )


def _exists(url: str, store: Store) -> bool:
    if (path := store.local_path(url)) is not None:
        return os.path.exists(path) or bool(glob.glob(path, recursive=True))
    found = list_remote(url, store)
    return bool(found) and answers.peek(store, found[0], 1) is not None


def _expand_wildcards(name: str, store: Store) -> list[str]:
    path = urls.path_if_local(name)
    if path is None:
        is_one_file = _is_named_like_json(name) and "*" not in urls.without_query(name)
        found = [name] if is_one_file else list_remote(name, store)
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
    if found != [name] and not _is_named_like_json(name):
        found = [url for url in found if not _is_named_like_json(url)]
    if not found:
        raise DescriptorError(f"{urls.redact(name)} matches no shard. {_advice_for(path)}")
    return sorted(found)


def _advice_for(path: str | None) -> str:
    """Look at a few of a folder's files to see what was meant."""
    if path is None or not os.path.isdir(path):
        return "Check the path or pattern."
    below = glob.iglob(os.path.join(glob.escape(path), "**", "*.*"), recursive=True)
    files = list(itertools.islice(below, 100))
    if any(map(urls.is_named_like_tar, files)):
        return f"Its shards are in subfolders: name them as {os.path.join(path, '**', '*.tar')!r}."
    if files:
        return (
            f"It holds loose files, such as {os.path.relpath(files[0], path)!r}. Make shards of "
            "them with `widsindex pack FOLDER` (wids.pack)."
        )
    return "It is empty."


def _visible(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError as error:
        raise DescriptorError(
            f"{urls.redact(folder)} cannot be listed: {error.strerror}."
        ) from error
