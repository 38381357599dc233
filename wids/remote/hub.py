"""Files on the Hugging Face Hub, within its quotas.

The Hub allows an anonymous user 3,000 `/resolve/` requests and 500 API calls in five minutes. It
answers a resolve with a redirect to a signed URL on its CDN, which has no quota. So each shard is
resolved once, and reading makes no API call. huggingface_hub's own file system resolves for every
range, and its API calls have no timeout.
"""

import asyncio
import copy
import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from fsspec.utils import glob_translate
from yarl import URL

from wids import limits, urls
from wids.errors import DownloadError
from wids.remote import libraries, loop
from wids.remote.host import Host
from wids.remote.http import HttpOrigin, Response, same_party, verbatim
from wids.remote.origin import MissingError, RefusedError, Staged

T = TypeVar("T")

_RESOLVE_COST_BYTES = 10_000_000
"""The quota allows a resolve every 0.1 s, in which time a download moves this much."""
_QUOTA_SECONDS = 300
_COMMIT_TIMEOUTS = 4


class HubFile(HttpOrigin):
    """A file named by its `/resolve/` link."""

    def __init__(self, url: str, options: dict[str, Any], advice: str, host: Host) -> None:
        super().__init__(url, options, advice, host)
        self._resolving = asyncio.Lock()
        self._signed: URL | None = None
        self._uses = 0
        """Of the signed URL."""
        self._refused = ""
        """The last signed URL that stopped working."""
        self._unreusable_in_a_row = 0
        self._resolve_each_until = 0.0

    def request_cost_bytes(self) -> int:
        # A download needs the first resolve too, so only further ones count against ranges.
        resolves_each = time.monotonic() < self._resolve_each_until
        return super().request_cost_bytes() + resolves_each * _RESOLVE_COST_BYTES

    async def get(self, headers: dict[str, str]) -> Response:
        while signed := await self._signed_url():
            try:
                response = await self.follow("GET", signed, headers)
            except RefusedError:
                self._drop(signed)
            else:
                self._uses += 1
                return response
        return await super().get(headers)

    def refusal(self, response: Response) -> DownloadError:
        said = response.headers.get("X-Error-Message")
        error = super().refusal(response)
        if said:
            error.args = (f"{error} The Hub says: {urls.scrub(said)}",)
        return error

    @property
    def _note(self) -> str:
        """Where a dataset's processes share the signed URL. Keys are stored only as hashes."""
        return f"signed {self.link} {self.request_options.get('headers')}"

    async def _signed_url(self) -> URL | None:
        async with self._resolving:
            if time.monotonic() < self._resolve_each_until:
                return None
            if self._signed is None:
                noted = self.host.notes.get(self._note)
                if noted and noted != self._refused:
                    self._signed = URL(noted, encoded=True)
                elif signed := await self._resolve():
                    self._signed, self.host.notes[self._note] = signed, str(signed)
                else:
                    self._resolve_each_until = float("inf")
                self._uses = 0
            return self._signed

    async def _resolve(self) -> URL | None:
        """Where the Hub sends readers of the file, or None if it serves the file itself."""
        # With no Range header, which could become part of what is signed.
        url = self.address
        for _ in range(limits.MAX_REDIRECTS + 1):
            response, target = await self.request("HEAD", url, {})
            if target is None:
                response.release()
                return None
            if not same_party(url, target) and not urls.is_hub_file(str(target)):
                return target
            url = target
        raise self.too_many_redirects()

    def _drop(self, signed: URL) -> None:
        """A signed URL has expired. If they keep doing so at once, stop reusing them for a time."""
        if signed is self._signed:
            self._signed, self._refused = None, str(signed)
            self._unreusable_in_a_row = self._unreusable_in_a_row + 1 if self._uses < 2 else 0
            if self._unreusable_in_a_row > 2:
                self._unreusable_in_a_row = 0
                self._resolve_each_until = time.monotonic() + _QUOTA_SECONDS


class HubRepository(HubFile):
    """A file or pattern named by `hf://`. huggingface_hub gives the endpoint and the token."""

    writes_in_commits = True

    def __init__(self, url: str, options: dict[str, Any], advice: str, host: Host) -> None:
        super().__init__(
            url, options, f"{advice} A private or gated repository needs HF_TOKEN.", host
        )
        with libraries.importing(self):
            from huggingface_hub import constants, hf_hub_url
            from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
        self._place = _place_of(url)
        self._endpoint = (options.get("endpoint") or constants.ENDPOINT).rstrip("/")
        self._token = options.get("token")
        self._is_offline = constants.HF_HUB_OFFLINE
        kind, repository, revision, path = self._place
        with libraries.faults(self):
            self.request_options = {"headers": build_hf_headers(token=self._token)}
            self.link = hf_hub_url(
                repository, path, repo_type=kind, revision=revision, endpoint=self._endpoint
            )

    async def request(
        self, method: str, url: URL, headers: dict[str, str]
    ) -> tuple[Response, URL | None]:
        if self._is_offline:
            raise RefusedError(f"{self.label} cannot be fetched while HF_HUB_OFFLINE is set.")
        return await super().request(method, url, headers)

    def glob(self) -> list[str]:
        """Costs one API call for each thousand files."""
        kind, repository, revision, pattern = self._place
        folder = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
        rest = pattern[len(folder) :].lstrip("/")
        page: URL | None = verbatim(
            f"{self._endpoint}/api/{kind}s/{repository}/tree/{quote(revision, safe='')}"
            f"{'/' * bool(folder)}{quote(folder, safe='')}?recursive={'/' in rest or '**' in rest}"
        )
        paths = []
        while page is not None:
            try:
                with self.reply_to(self.follow("GET", page, {})) as response:
                    entries = json.loads(b"".join(self.chunks(response)))
                    paths += [entry["path"] for entry in entries if entry["type"] == "file"]
            except MissingError:
                return []
            except (ValueError, LookupError, TypeError):
                raise DownloadError(
                    f"{self.label}: {urls.redact(self._endpoint)} sent no list of files. "
                    "Check HF_ENDPOINT."
                ) from None
            page = URL(link["url"]) if (link := response.links.get("next")) else None
        matches = re.compile(glob_translate(pattern)).match
        return [self.url.removesuffix(pattern) + path for path in paths if matches(path)]

    def upload(self, path: str) -> None:
        from huggingface_hub import CommitOperationAdd

        operation = partial(CommitOperationAdd, self._place.path, path)
        self._commit([operation], f"Add {self._place.path}", os.path.getsize(path))

    def delete(self) -> None:
        from huggingface_hub import CommitOperationDelete

        with suppress(MissingError):
            operation = partial(CommitOperationDelete, self._place.path, is_folder=False)
            self._commit([operation], f"Delete {self._place.path}", 0)

    def stage(self, path: str) -> Staged:
        from huggingface_hub import CommitOperationAdd

        def send() -> Staged:
            operation = CommitOperationAdd(self._place.path, path)
            self._call_api("preupload_lfs_files", [operation])
            if operation.path_or_fileobj:  # a small file for git itself, which a commit carries
                return partial(CommitOperationAdd, self._place.path, Path(path).read_bytes())
            return partial(copy.copy, operation)  # a commit marks its operations as used

        return self._in_thread(send, os.path.getsize(path))

    def commit(self, files: Mapping[str, bytes | Staged]) -> None:
        from huggingface_hub import CommitOperationAdd

        operations = [
            file if callable(file) else partial(CommitOperationAdd, _place_of(url).path, file)
            for url, file in files.items()
        ]
        title = f"Add {len(files)} files" if len(files) > 1 else f"Add {self._place.path}"
        size = sum(len(file) for file in files.values() if not callable(file))
        self._commit(operations, title, size)

    def _commit(self, operations: Sequence[Callable[[], Any]], title: str, size: int) -> None:
        """The operations are made on the call's thread, since that hashes their files."""

        def create_commit() -> None:
            made = [make() for make in operations]
            self._call_api("create_commit", made, commit_message=f"{title} with wids")

        self._in_thread(create_commit, size)

    def _call_api(self, method: str, operations: list[Any], **options: str) -> None:
        from huggingface_hub import HfApi

        kind, repository, revision, _ = self._place
        call = getattr(HfApi(endpoint=self._endpoint, token=self._token), method)
        call(repository, operations, repo_type=kind, revision=revision, **options)

    def _in_thread(self, work: Callable[[], T], size: int) -> T:
        return self.run(libraries.call(self, loop.in_thread(work), size, _COMMIT_TIMEOUTS))


def _place_of(url: str) -> urls.HubPath:
    if (place := urls.hub_path(url)) is None:
        raise DownloadError(f"{urls.redact(url)} is not hf://datasets/org/name/path.")
    return place
