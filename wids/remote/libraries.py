"""Calling a service's own client library: with a time limit, and with its errors made ours."""

import asyncio
import re
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from wids import urls
from wids.errors import DownloadError
from wids.remote import http_headers
from wids.remote.origin import Origin, PassingError, RefusedError, UnreachableError
from wids.waiting import stall_seconds

T = TypeVar("T")

_BYTES_PER_TIMEOUT = 4 << 20
"""A library shows no progress, so a call gets one timeout more for each so many bytes."""
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_EXTRAS |= dict.fromkeys(urls.AZURE_SCHEMES, "azure") | {"sftp": "sftp", "ssh": "sftp"}
# Parts of the names of the libraries' exceptions, which cannot be imported without the libraries.
_NO_CREDENTIALS = re.compile("Credential|RefreshError|TokenRetrieval")
_BAD_LOGIN = re.compile("Authentication|BadHostKey|Token")


@contextmanager
def importing(origin: Origin) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        extra = _EXTRAS.get(urls.scheme(origin.url))
        remedy = f"Install the extra: wids[{extra}]." if extra else ""
        raise DownloadError(f"{origin.describe(error)} {remedy}".strip()) from None


async def call(origin: Origin, work: Awaitable[T], size: int = 0, timeouts: float = 1) -> T:
    """Await a library's request, which moves about `size` bytes."""
    seconds = stall_seconds() * (timeouts + size / _BYTES_PER_TIMEOUT)
    origin.counts["requests"] += 1
    with faults(origin), importing(origin):
        try:
            result = await asyncio.wait_for(work, seconds)
        except asyncio.TimeoutError:
            raise UnreachableError(
                f"{origin.label}: no answer in {seconds:.0f} s (WIDS_TIMEOUT)."
            ) from None
    origin.host.note_answer()
    return result


@contextmanager
def faults(origin: Origin) -> Iterator[None]:
    try:
        yield
    except DownloadError:
        raise
    except Exception as error:
        raise _translate(origin, error) from None


def lacks_credentials(error: Exception) -> bool:
    return bool(_NO_CREDENTIALS.search(type(error).__name__))


def _translate(origin: Origin, error: Exception) -> DownloadError:
    if status := _status_of(error):
        ours = origin.status_error(status, str(error).partition("\n")[0])
        headers = getattr(getattr(error, "response", None), "headers", None)
        if isinstance(ours, PassingError) and headers:
            ours.wait_seconds = http_headers.seconds_to_wait(status, headers)
        return ours
    if lacks_credentials(error) or _BAD_LOGIN.search(type(error).__name__):
        # Credentials come from a service too, which each new worker asks, and which can be down.
        is_outage = lacks_credentials(error) and origin.host.has_answered()
        kind = PassingError if is_outage else RefusedError
        return kind(f"{origin.describe(error)} {origin.refusal_advice}")
    if type(error).__name__ == "OfflineModeIsEnabled":
        return RefusedError(origin.describe(error))
    if isinstance(error, ValueError | TypeError | NotImplementedError):
        return DownloadError(f"{origin.describe(error)} Check the URL and storage_options.")
    return UnreachableError(origin.describe(error))


def _status_of(error: Exception) -> int | None:
    """The HTTP status behind a library's error. Each keeps it somewhere else."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:  # huggingface_hub, Azure, gcsfs
        status = getattr(response, "status_code", None) or getattr(error, "code", None)
    if isinstance(status, int) and status >= 400:
        return status
    if type(error).__name__ == "error_perm":  # FTP, whose 530 is a failed login
        return 403 if str(error).startswith("53") else 404
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
        return 403
    return 404 if isinstance(error, FileNotFoundError | IsADirectoryError) else None
