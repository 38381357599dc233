"""Bringing one shard into the cache: downloaded, checked, and unpacked if it is compressed."""

import hashlib

from wids.cache.directory import digest
from wids.cache.draft import Destination, Draft
from wids.cache.shard_file import Provenance, ShardFile
from wids.cache.unpack import sniff_compression, unpack
from wids.errors import DownloadError, ShardError
from wids.files import map_file, md5_of
from wids.progress import ProgressBar
from wids.ref import ShardRef
from wids.remote.origin import DamagedError, DamagedShardError, Origin, Version
from wids.remote.pipe import PipeOrigin
from wids.remote.transfer import transfer
from wids.tar.scan import scan


def download(origin: Origin, ref: ShardRef, to: Destination) -> ShardFile:
    """Nothing is published that has not passed every check."""
    if isinstance(origin, PipeOrigin):
        origin.scratch = to.draft_path()
    try:
        with Draft(to) as draft, ProgressBar(ref.label, ref.filesize, "B") as bar:
            sink = _Download(ref, to, draft, bar)
            return transfer(origin, sink, sink.finish)
    except OSError as error:
        raise DownloadError(
            f"{ref.label} cannot be stored in {to.cache.directory}: "
            f"{error.strerror or error}. Free some space, or set cache_dir."
        ) from error


class _Download:
    def __init__(self, ref: ShardRef, to: Destination, draft: Draft, bar: ProgressBar) -> None:
        self.ref, self.to, self.draft, self.bar = ref, to, draft, bar
        self.md5 = hashlib.md5(usedforsecurity=False)

    @property
    def size(self) -> int:
        return self.draft.size

    def begin(self, size: int | None) -> None:
        if size is not None:
            self.ref.check_size(size, DamagedShardError)
        self.md5 = hashlib.md5(usedforsecurity=False)
        self.bar.restart(size or self.ref.filesize)
        self.draft.begin(size or self.ref.filesize or 0)

    def write(self, chunk: bytes) -> None:
        self.draft.write(chunk)
        self.bar.update(len(chunk))
        if self.ref.md5sum:
            self.md5.update(chunk)

    def finish(self, version: Version) -> ShardFile:
        ref, draft = self.ref, self.draft
        ref.check_size(draft.size, DamagedShardError)
        if ref.md5sum and self.md5.hexdigest() != ref.md5sum:
            raise DamagedError(
                f"{ref.label} has md5sum {self.md5.hexdigest()}, but the descriptor says "
                f"{ref.md5sum}. {ref.REPAIR}"
            )
        provenance = Provenance(draft.size, digest(version.tag), ref.md5sum)
        draft.trim()
        try:
            if compression := sniff_compression(draft.file):
                # The stored bytes are about to go, and a descriptor may yet want their sum.
                md5sum = ref.md5sum or md5_of(map_file(draft.file))
                return unpack(draft.file, compression, provenance._replace(md5sum=md5sum), self.to)
            members = scan(draft.file, ref.label)
            if not (members.ended or ref.md5sum or ref.filesize or version.size):
                raise ShardError(f"{ref.label} stops at byte {draft.size}, before its end.")
        except ShardError as error:
            if ref.md5sum:
                raise  # these are the bytes that the descriptor asks for
            raise DamagedShardError(str(error)) from None
        copy = draft.finish(provenance)
        copy.members = members
        return copy
