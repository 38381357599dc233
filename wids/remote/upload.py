"""Sending a local file to wherever fsspec can write, and deleting one there."""

import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import fsspec

from wids import urls
from wids.errors import DownloadError
from wids.remote.origin import Origin, UnreachableError


def upload(path: str, origin: Origin) -> None:
    """Store the file at `path`, in parts that fit in memory. It appears whole or not at all."""
    with _file_system(origin) as (file_system, target):
        # An object store shows an object, and the Hub a commit, only once it is complete.
        if file_system.async_impl or urls.scheme(origin.url) == "hf":
            file_system.put_file(path, target)
            return
        folder = posixpath.dirname(target)
        hidden = posixpath.join(folder, f".{uuid.uuid4().hex}.tmp")
        file_system.makedirs(folder, exist_ok=True)
        try:
            file_system.put_file(path, hidden)
            file_system.mv(hidden, target)
        except BaseException:
            with suppress(Exception):
                file_system.rm_file(hidden)
            raise


def delete(origin: Origin) -> None:
    with _file_system(origin) as (file_system, target), suppress(FileNotFoundError):
        file_system.rm_file(target)


@contextmanager
def _file_system(origin: Origin) -> Iterator[tuple[Any, str]]:
    try:
        yield fsspec.core.url_to_fs(origin.url, **origin.options, skip_instance_cache=True)
    except (PermissionError, FileNotFoundError, NotImplementedError, ValueError) as error:
        raise DownloadError(f"{origin.describe(error)} Check storage_options.") from None
    except Exception as error:
        raise UnreachableError(origin.describe(error)) from None
