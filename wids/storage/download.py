"""Bringing one shard into the cache: downloaded, checked, and unpacked if it is compressed."""

import hashlib
from collections.abc import Container

from tenacity import Retrying

from wids.errors import DownloadError, ShardError
from wids.files import map_file, md5_of
from wids.progress import ProgressBar
from wids.storage import retry
from wids.storage.cache import digest
from wids.storage.origin import DamagedError, DamagedShardError, Origin, PassingError, Version
from wids.storage.pipe import PipeOrigin
from wids.storage.ref import ShardRef
from wids.storage.slot import Draft, Found, Label, Slot
from wids.storage.unpack import sniff_compression, unpack
from wids.tar.scan import scan


def download(origin: Origin, ref: ShardRef, slot: Slot, spare: Container[str] | None) -> Found:
    """Fetch a shard into its locked slot. Nothing is published that has not passed every check."""
    if isinstance(origin, PipeOrigin):
        origin.scratch = slot.draft_path()
    try:
        with Draft(slot, spare) as draft, ProgressBar(origin.label, ref.filesize, "B") as bar:
            transfer = _Transfer(origin, ref, draft, bar, spare)
            found = Retrying(**retry.policy(origin, progress=lambda: draft.size))(
                transfer.attempt, slot
            )
    except OSError as error:
        raise DownloadError(
            f"{origin.label} cannot be stored in {slot.folder.cache.directory}: "
            f"{error.strerror or error}. Free some space, or set cache_dir."
        ) from error
    origin.counts["downloads"] += 1
    return found


class _Transfer:
    def __init__(
        self,
        origin: Origin,
        ref: ShardRef,
        draft: Draft,
        bar: ProgressBar,
        spare: Container[str] | None,
    ) -> None:
        self.origin, self.ref, self.draft, self.bar, self.spare = origin, ref, draft, bar, spare
        self.resumable: Version | None = None
        self.md5 = hashlib.md5(usedforsecurity=False)

    def attempt(self, slot: Slot) -> Found:
        version = self._receive()
        self.resumable = None
        self._check()
        label = Label(self.draft.size, digest(version.tag), self.ref.md5sum)
        self.draft.trim()
        try:
            if compression := sniff_compression(self.draft.file):
                # The stored bytes are about to go, and a descriptor may yet want their sum.
                label = label._replace(md5sum=label.md5sum or md5_of(map_file(self.draft.file)))
                with Draft(slot, self.spare) as unpacked:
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

    def _receive(self) -> Version:
        draft = self.draft
        with self.origin.open(draft.size, self.resumable) as body:
            self.resumable = body.version
            if body.version.size is not None:
                self.ref.check_size(body.version.size, DamagedShardError)
            if not body.offset:
                draft.rewind()
                self.md5 = hashlib.md5(usedforsecurity=False)
                self.bar.total, self.bar.n = body.version.size or self.ref.filesize, 0
                draft.expect(body.version.size or self.ref.filesize or 0)
            for chunk in body.chunks:
                draft.write(chunk)
                self.bar.update(len(chunk))
                if self.ref.md5sum:
                    self.md5.update(chunk)
        if body.version.size is not None and draft.size != body.version.size:
            raise PassingError(
                f"{self.origin.label}: {draft.size} of {body.version.size} bytes came."
            )
        return body.version

    def _check(self) -> None:
        shard, ref, size = self.origin.label, self.ref, self.draft.size
        ref.check_size(size, DamagedShardError)
        if ref.md5sum and self.md5.hexdigest() != ref.md5sum:
            raise DamagedError(
                f"{shard} has md5sum {self.md5.hexdigest()}, but the descriptor says {ref.md5sum}. "
                f"{ref.REPAIR}"
            )
