"""Writing a descriptor, and the indexes and tables that lie beside it."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64_hexdigest

from wids import urls
from wids.cache.store import Store
from wids.catalog.bad_shards import HOW_TO_SKIP, is_bad_shard, report_skipped
from wids.catalog.descriptor import KIND
from wids.catalog.entries import PUBLISHED, ShardEntry
from wids.catalog.place import Place
from wids.errors import DescriptorError, ShardError, WidsError
from wids.fields import FieldNames
from wids.files import atomic_write, map_file
from wids.index.rules import Rules
from wids.parallel import each_shard
from wids.ref import ShardRef
from wids.writing import links
from wids.writing.checksums import Survey, survey

if TYPE_CHECKING:
    from wids.tables.columns import ColumnSpec

logger = logging.getLogger("wids.commands")

MEASURED = ("nsamples", "filesize", "md5sum", *PUBLISHED)
"""The keys of an entry that come from reading its shard."""
COLUMNS = "wids_columns"
"""The top-level key that lists the columns to publish, so that later runs keep them."""

_INDEX_PATH = re.compile(
    rf"(?:.*/)?{re.escape(links.INDEX_FOLDER)}/((?:[0-9a-f]{{2}}/)?[^/]*\.[0-9a-f]{{16}}\.idx)"
)
_MAX_INDEXES_IN_FOLDER = 2000
"""More go into 256 subfolders. The Hub allows a folder 10,000 files, and later runs add theirs."""
_UPLOAD_FILES, _UPLOAD_BYTES = 1000, 256 << 20
"""The most that is uploaded together, which on the Hub is one commit."""
_MAX_NAME_BYTES = 200


class Publisher:
    """Writes the descriptor at `url`, locally or wherever fsspec can."""

    def __init__(self, url: str, store: Store) -> None:
        if urls.scheme(url) in ("pipe", *urls.HTTP_SCHEMES) or urls.is_chained(url):
            raise DescriptorError(
                f"{urls.redact(url)} cannot be written. Write a local file, and upload it."
            )
        if urls.is_local(url):
            output_path(url)  # refuses now what could not be written at the end
        self.url = urls.absolute(url)
        self.label = urls.redact(url)
        self.folder = urls.parent(url)
        self.store = store
        self._measured = 0
        self._to_upload: dict[str, bytes] = {}
        store.credentials.trust([url])

    def measure(
        self,
        entries: Sequence[ShardEntry],
        refs: Sequence[ShardRef],
        bases: Sequence[str],
        *,
        md5: bool,
        columns: Sequence["ColumnSpec"],
        executor: Executor | None,
        skip_bad: bool | None = None,
        hints: bool = False,
    ) -> set[int]:
        """Read the shards, write their indexes, and fill in the entries. Names every bad shard.

        Returns the numbers of those that `skip_bad` leaves out. None means there is no such choice.
        With `hints` and no `md5`, remote shards are downloaded only if nothing else counts them.
        """
        if columns and not md5:
            raise ValueError(
                "A published table is tied to its shard by the checksum. Leave out --no-md5 "
                '(md5=False), or publish no table, with --table "" (table="").'
            )
        index_folders = {base: links.index_folder_name(self.folder, base) for base in set(bases)}
        work = partial(survey, store=self.store, rules=Rules(), md5=md5, columns=columns)
        failures = {}
        self._measured += len(refs) * (2 if columns else 1)
        is_spread = self._measured > _MAX_INDEXES_IN_FOLDER
        known: dict[int, Survey] = {}
        if hints and not all(self.store.local_path(ref.url) for ref in refs):
            from wids.writing.unprepared import surveys_without_download  # slow to import

            known = surveys_without_download(self.store, refs, md5)
        rest = [number for number in range(len(refs)) if number not in known]
        read = each_shard(work, [refs[number] for number in rest], executor, "Indexing")
        for number, found in chain(known.items(), ((rest[at], found) for at, found in read)):
            if isinstance(found, WidsError):
                failures[number] = found
                continue
            folder, shard = index_folders[bases[number]], refs[number].url
            published = [
                f"{folder}/{self._write_index(shard, kind, data, is_spread)}" if data else ""
                for kind, data in [("", found.published_index), (".table", found.published_table)]
            ]
            for key, value in zip(MEASURED, (*found[:3], *published), strict=True):
                if value == "":
                    entries[number].pop(key, None)
                else:
                    entries[number][key] = value
        can_skip = len(failures) < len(refs) and all(map(is_bad_shard, failures.values()))
        if failures and not (skip_bad and can_skip):
            hint = f" {HOW_TO_SKIP}" if can_skip and skip_bad is False else ""
            listed = "".join(f"\n  {failures[number]}" for number in sorted(failures))
            raise ShardError(
                f"{len(failures)} of {len(refs)} shards cannot be indexed, so {self.label} was not "
                f"written. The others will not be read again.{hint}{listed}"
            )
        for number in sorted(failures):
            report_skipped(failures[number])
        return set(failures)

    def write(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Write the descriptor, whole or not at all, and return it."""
        spec = {"__kind__": KIND, "wids_version": 1} | spec | {"wids_version": 1}
        self.upload()  # so that no reader finds the descriptor before its indexes
        self._write_file(self.url, json.dumps(spec, indent=2).encode() + b"\n")
        self.upload()
        return spec

    def base_of(self, spec: dict[str, Any]) -> str:
        """The folder that the names in `spec` are relative to, if it is written here."""
        return Place.of_file(self.url).under(str(spec.get("base") or "")).base

    def mention_upload(self, base: str) -> None:
        """Tell the user if readers will look for the indexes elsewhere than they are."""
        if urls.is_local(self.folder) and not urls.is_local(base):
            indexes = os.path.join(self.folder, links.INDEX_FOLDER)
            if os.path.isdir(indexes):
                logger.warning(
                    "For range reads, copy the folder %s to %s.", *map(urls.redact, (indexes, base))
                )

    def remove_unused_indexes(self, earlier: dict[str, Any]) -> None:
        """Delete the indexes of a replaced descriptor that no descriptor in its folder names."""
        if not urls.is_local(self.url):
            return  # another writer could be halfway there, and listings can lag
        entries = listed_entries(earlier)
        unused = {index_name(entry, key) for entry in entries for key in PUBLISHED} - {""}
        # Leftovers do no harm, so any doubt ends the search.
        with suppress(OSError):
            for path in {Path(self.url), *Path(self.folder).glob("*.json")}:
                if unused:
                    with open(path, "rb") as file:
                        named = re.findall(rb"\.([0-9a-f]{16})\.idx", map_file(file))
                    digests = {digest.decode() for digest in named}
                    unused = {name for name in unused if name.split(".")[-2] not in digests}
            for name in unused:
                Path(self.folder, links.INDEX_FOLDER, name).unlink(missing_ok=True)

    def _write_index(self, shard: str, kind: str, index: bytes, is_spread: bool) -> str:
        # Readers cache an index by its URL, so the name must change with the content. It must
        # also mean the same as a path and as a URL.
        stem = os.fsencode(urls.file_name(shard))[:_MAX_NAME_BYTES].decode(errors="ignore")
        digest = xxh3_64_hexdigest(index)
        name = re.sub(r"[?#%/\\:]", "_", stem) + f"{kind}.{digest}.idx"
        name = f"{digest[:2]}/{name}" if is_spread else name
        self._write_file(urls.join(self.folder, f"{links.INDEX_FOLDER}/{name}"), index, False)
        return name

    def upload(self) -> None:
        """Send the files that wait to go to a remote folder together."""
        if self._to_upload:
            self.store.remote.write(self._to_upload)
            self._to_upload = {}

    def _write_file(self, url: str, data: bytes, durable: bool = True) -> None:
        if not urls.is_local(url):
            self._to_upload[url] = data
            size = sum(map(len, self._to_upload.values()))
            if len(self._to_upload) >= _UPLOAD_FILES or size >= _UPLOAD_BYTES:
                self.upload()
            return
        path = output_path(url)
        try:
            with atomic_write(path, durable=durable) as file:
                file.write(data)
                with suppress(FileNotFoundError):
                    shutil.copymode(path, file.name)
        except OSError as error:
            raise DescriptorError(
                f"{urls.redact(url)} cannot be written: {error.strerror}. Choose another output."
            ) from error


def output_path(name: str) -> Path:
    """The file that writing to `name` replaces. A rename would replace even /dev/null."""
    path = urls.local_path(name)
    if not urls.is_local(name) or (os.path.exists(path) and not os.path.isfile(path)):
        found = "a folder" if os.path.isdir(path) else "not a regular, local file"
        raise ValueError(f"{urls.redact(name)} is {found}. Name a file to write.")
    return Path(os.path.realpath(path))


def inline_datasets(spec: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A descriptor and the datasets written out inside it, in the order of their shards."""
    yield spec
    nested = spec.get("datasets")
    for dataset in nested if isinstance(nested, list) else ():
        if isinstance(dataset, dict) and not dataset.get("source_url"):
            yield from inline_datasets(dataset)


def listed_entries(spec: dict[str, Any]) -> list[ShardEntry]:
    """The entries that a descriptor holds itself, not copied."""
    lists = (dataset.get("shardlist") for dataset in inline_datasets(spec))
    items = (item for listed in lists if isinstance(listed, list) for item in listed)
    return [item for item in items if isinstance(item, dict)]


def index_name(entry: ShardEntry, key: str) -> str:
    """Where the file under `key` lies inside the index folder; "" if wids did not name it."""
    return match[1] if (match := _INDEX_PATH.fullmatch(str(entry.get(key)))) else ""


def set_columns(spec: dict[str, Any], table: FieldNames) -> None:
    """Record the columns to publish. An empty `table` means none."""
    spec.pop(COLUMNS, None)
    if table and (names := [str(each) for each in _to_store(table)]):
        spec[COLUMNS] = names


def columns_of(spec: Mapping[str, Any]) -> list["ColumnSpec"]:
    try:
        return _to_store(spec[COLUMNS]) if spec.get(COLUMNS) else []
    except (TypeError, ValueError) as error:
        raise DescriptorError(
            f'The descriptor\'s "{COLUMNS}" cannot be used: {error} Set it anew with --table.'
        ) from None


def _to_store(names: FieldNames) -> list["ColumnSpec"]:
    from wids.tables.columns import parse_columns, stored_specs  # it imports every codec

    return stored_specs(parse_columns(names))
