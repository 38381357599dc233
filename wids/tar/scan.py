"""Listing a tar: runs of headers in bulk, odd entries singly, and the gaps between archives."""

import re
from typing import BinaryIO

import numpy as np

from wids import limits
from wids.errors import BadShardError, ShardError, printable
from wids.files import open_regular
from wids.process import reuse_large_buffers
from wids.tar import bulk, chain
from wids.tar import header as tar
from wids.tar.compression import compression_of
from wids.tar.entry import read_entry
from wids.tar.header import BLOCK, MalformedError
from wids.tar.members import SPARSE, SYMLINK, Members, join_names, resolve_links
from wids.tar.offsets import OffsetReader
from wids.tar.windows import WindowReader

_RECORD_BYTES = 20 * BLOCK
_END_MARKER_BYTES = 2 * BLOCK
_FIRST_RUN_HEADERS = 64
_SWEEP_BELOW_BYTES_PER_HEADER = 8192


def open_shard(path: str) -> BinaryIO:
    """Open a local shard, or raise a `ShardError` that says why not."""
    try:
        return open_regular(path)
    except OSError as error:
        kind = BadShardError if isinstance(error, FileNotFoundError) else ShardError
        raise kind(
            f"{printable(path)} cannot be opened: {error.strerror}. Check the path."
        ) from error


def scan(file: BinaryIO, shard: str) -> Members:
    """List a seekable tar file, verifying every header, or raise a `ShardError` about `shard`."""
    reuse_large_buffers()
    reader = OffsetReader(file)
    beginning = reader.read(0, BLOCK)
    if not (
        tar.is_header(beginning) or beginning == bytes(BLOCK) or b"ustar" in beginning[257:262]
    ):
        raise BadShardError(f"{shard} is not a tar file: {_describe_other(beginning)}")
    scanner = _Scanner(reader)
    try:
        return scanner.read_all()
    except MalformedError as error:
        raise BadShardError(
            f"{shard}, at byte {scanner.offset}: {error}. Download or write the shard again."
        ) from error


def _describe_other(beginning: bytes) -> str:
    if not beginning:
        return "it is empty (0 bytes). Download or write it again."
    if compression := compression_of(beginning):
        advice = f"It holds {compression} data: unpack it, or read it with ShardListDataset."
    elif beginning.startswith(b"version https://git-lfs"):
        advice = "That is a Git LFS pointer: run `git lfs pull`."
    elif b"\0" not in beginning and re.match(rb"[^<\n]*\.tar\s*\n", beginning):
        advice = "If it lists shards, pass its lines: as a list, or as input to the SOURCE `-`."
    else:
        advice = "Check the path, or download it again."
    return f"it begins {beginning[:80]!r}. {advice}"


class _Scanner:
    def __init__(self, reader: OffsetReader) -> None:
        self.reader = reader
        self.offset = 0
        self.archive_start = 0
        self.parts = [Members(b"", np.empty((0, 2), np.int64), np.empty(0, np.uint8))]
        self.count = 0
        self.link_targets: dict[int, bytes] = {}

    def read_all(self) -> Members:
        headers, bytes_per_header = _FIRST_RUN_HEADERS, _SWEEP_BELOW_BYTES_PER_HEADER
        with WindowReader(self.reader) as windows:
            while self._find_entry():
                start = self.offset
                if bytes_per_header < _SWEEP_BELOW_BYTES_PER_HEADER:
                    run = chain.sweep(windows, start, tar.padded(headers * bytes_per_header))
                else:
                    run = chain.hop(self.reader, start, headers)
                self._take(bulk.parse_run(run, self.reader.size))
                # Runs of headers grow while their sizes prove right, and shrink after one was
                # wrong, which keeps the scan linear.
                used = max(1, int(run.offsets.searchsorted(self.offset)))
                headers, bytes_per_header = 32 * used, (self.offset - start) // used
                del run  # so that a later window reuses its memory
        names, spans, flags, _ = zip(*self.parts, strict=True)
        ended = self.offset < self.reader.size
        members = Members(b"".join(names), np.concatenate(spans), np.concatenate(flags), ended)
        if self.link_targets:
            resolve_links(members, self.link_targets)
        return members

    def _take(self, entries: bulk.Entries) -> None:
        """Add a run's entries, at least one, up to the first that ends elsewhere than guessed."""
        if not len(entries.offsets):
            row = np.array([self.offset], np.int64)
            no = np.zeros(1, bool)
            entries = bulk.Entries(row, no, no, [b""], row.copy(), row.copy())
        offsets, plain, kept, names, starts, ends = entries
        flags = np.zeros(len(offsets), np.uint8)
        links = {}
        count = len(offsets)
        for at in np.flatnonzero(~plain).tolist():
            self.offset = int(offsets[at])
            entry = read_entry(self.reader, self.offset)
            kept[at] = entry.type not in tar.NON_FILE_TYPES
            names[at], starts[at], ends[at] = entry.name, entry.start, entry.end
            if entry.holes is not None:
                flags[at], starts[at] = SPARSE, self.offset
            elif entry.type in (tar.HARD_LINK, tar.SYMLINK):
                flags[at], links[at] = SYMLINK * (entry.type == tar.SYMLINK), entry.link
            if at + 1 < count and entry.next_header != offsets[at + 1]:
                count = at + 1
                break
        self.offset = tar.padded(int(ends[count - 1]))

        joined = join_names(names[:count])
        if np.count_nonzero(np.frombuffer(joined, np.uint8)) != len(joined) - count:
            joined = join_names([tar.until_nul(name) for name in names[:count]])
        part = Members(joined, np.array([starts, ends]).T[:count], flags[:count])
        if links:
            positions = self.count + kept.cumsum() - 1
            self.link_targets.update({int(positions[at]): link for at, link in links.items()})
        self.parts.append(part.keep(kept[:count]))
        self.count += len(self.parts[-1].flags)

    def _find_entry(self) -> bool:
        """Move past an end marker, if one comes next, and say whether an entry follows."""
        if self.reader.read(self.offset, BLOCK).strip(b"\0"):
            return True
        ahead = self.reader.read(self.offset, limits.MAX_PADDING_BYTES + BLOCK)
        zeros = len(ahead) - len(ahead.lstrip(b"\0"))
        if zeros > limits.MAX_PADDING_BYTES:
            raise MalformedError(
                f"more than {limits.MAX_PADDING_BYTES} zero bytes follow, as in an unfinished copy"
            )
        if zeros == len(ahead):
            return False

        # Zeros in the middle are where `cat a.tar b.tar` joined two archives, or else a part of the
        # file that was never written.
        zeros -= zeros % BLOCK
        resumes = self.offset + zeros
        if zeros >= _END_MARKER_BYTES:
            if self._is_stale_padding(resumes):
                return False
            if not tar.is_header(self.reader.read(resumes, BLOCK)):
                if self._is_trailer(resumes):
                    return False
            elif (
                zeros % _RECORD_BYTES == _END_MARKER_BYTES
                or (resumes - self.archive_start) % _RECORD_BYTES == 0
            ):
                self.offset = self.archive_start = resumes
                return True
        raise MalformedError(f"{zeros} zero bytes stand where a header belongs, and data follows")

    def _is_stale_padding(self, offset: int) -> bool:
        """Whether the file ends in the record of its end marker, and no member is lost in there.

        Some programs, such as AIX's tar, pad that record with whatever their buffer held.
        """
        marker_end = self.offset + _END_MARKER_BYTES
        if self.reader.size > marker_end + (self.archive_start - marker_end) % _RECORD_BYTES:
            return False
        rest = self.reader.read(offset, _RECORD_BYTES)
        if not any(tar.is_header(rest[at : at + BLOCK]) for at in range(0, len(rest), BLOCK)):
            return True
        # Headers there are members, unless they are left over from the record before.
        return offset >= _RECORD_BYTES and rest == self.reader.read(
            offset - _RECORD_BYTES, len(rest)
        )

    def _is_trailer(self, offset: int) -> bool:
        """Whether the bytes after an end marker are mere text or stale padding, not members."""
        if self.reader.read(self.reader.size - _END_MARKER_BYTES, _END_MARKER_BYTES).strip(b"\0"):
            # Old programs fill the last record with whatever their buffer held, headers included.
            return self.reader.size - offset < _RECORD_BYTES or not any(
                tar.is_header(self.reader.read(at, BLOCK))
                for at in range(offset, self.reader.size, BLOCK)
            )
        return False  # they have an end marker of their own
