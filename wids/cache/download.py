"""Bringing one shard into the cache: downloaded, checked, and unpacked if it is compressed."""

import hashlib
from collections.abc import Container

from wids.cache.copies import Draft, Found, Label, Slot
from wids.cache.directory import digest
from wids.cache.unpack import sniff_compression, unpack
from wids.errors import DownloadError, ShardError
from wids.files import map_file, md5_of
from wids.progress import ProgressBar
from wids.ref import ShardRef
from wids.remote.origin import DamagedError, DamagedShardError, Origin, Version
from wids.remote.pipe import PipeOrigin
from wids.remote.transfer import transfer
from wids.tar.scan import scan


def download(origin: Origin, ref: ShardRef, slot: Slot, spare: Container[str] | None) -> Found:
    """Fetch a shard into its locked slot. Nothing is published that has not passed every check."""
    if isinstance(origin, PipeOrigin):
        origin.scratch = slot.draft_path()
    try:
        with Draft(slot, spare) as draft, ProgressBar(origin.label, ref.filesize, "B") as bar:
            sink = _Download(origin, ref, slot, draft, bar, spare)
            return transfer(origin, sink, sink.finish)
    except OSError as error:
        raise DownloadError(
            f"{origin.label} cannot be stored in {slot.folder.cache.directory}: "
            f"{error.strerror or error}. Free some space, or set cache_dir."
        ) from error


class _Download:
    def __init__(
        self,
        origin: Origin,
        ref: ShardRef,
        slot: Slot,
        draft: Draft,
        bar: ProgressBar,
        spare: Container[str] | None,
    ) -> None:
        self.origin, self.ref, self.draft, self.bar, self.spare = origin, ref, draft, bar, spare
        self.slot = slot
        self.md5 = hashlib.md5(usedforsecurity=False)

    def finish(self, version: Version) -> Found:
        self._check()
        label = Label(self.draft.size, digest(version.tag), self.ref.md5sum)
        self.draft.trim()
        try:
            if compression := sniff_compression(self.draft.file):
                # The stored bytes are about to go, and a descriptor may yet want their sum.
                label = label._replace(md5sum=label.md5sum or md5_of(map_file(self.draft.file)))
                with Draft(self.slot, self.spare) as unpacked:
                    unpack(self.draft.file, compression, unpacked, self.origin.label)
                    return unpacked.finish(label)
            ended = scan(self.draft.file, self.origin.label).ended
            if not (ended or self.ref.md5sum or self.ref.filesize or version.size):
                raise ShardError(
                    f"{self.origin.label} stops at byte {self.draft.size}, before its end."
                )
        except ShardError as error:
            if self.ref.md5sum:
                raise  # these are the bytes that the descriptor asks for
            raise DamagedShardError(str(error)) from None
        return self.draft.finish(label)

    @property
    def size(self) -> int:
        return self.draft.size

    def begin(self, size: int | None) -> None:
        if size is not None:
            self.ref.check_size(size, DamagedShardError)
        self.draft.rewind()
        self.md5 = hashlib.md5(usedforsecurity=False)
        self.bar.total, self.bar.n = size or self.ref.filesize, 0
        self.draft.expect(size or self.ref.filesize or 0)

    def write(self, chunk: bytes) -> None:
        self.draft.write(chunk)
        self.bar.update(len(chunk))
        if self.ref.md5sum:
            self.md5.update(chunk)

    def _check(self) -> None:
        shard, ref, size = self.origin.label, self.ref, self.draft.size
        ref.check_size(size, DamagedShardError)
        if ref.md5sum and self.md5.hexdigest() != ref.md5sum:
            raise DamagedError(
                f"{shard} has md5sum {self.md5.hexdigest()}, but the descriptor says {ref.md5sum}. "
                f"{ref.REPAIR}"
            )
