"""`MMIndexedTar`: the members of one tar, by position or by name."""

import io
import mmap
import operator
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import BinaryIO, SupportsIndex

import numpy as np

from wids.errors import KeyLookupError
from wids.files import map_file
from wids.forking import lazy_property
from wids.tar.entry import expand_sparse
from wids.tar.members import SPARSE, SYMLINK, terminators
from wids.tar.names import NameCodec, NameTable
from wids.tar.scan import open_shard, scan


class MMIndexedTar:
    """Random access to the files and hard links of an uncompressed tar. Items are `(name, bytes)`.

    Opening verifies every header. An open file stays the caller's to close; one that is not a
    plain file on disk is read into memory. Safe from threads and after fork.
    """

    def __init__(
        self,
        file: str | os.PathLike[str] | BinaryIO,
        *,
        encoding: str = "utf-8",
        errors: str = "surrogateescape",
    ) -> None:
        self._codec = NameCodec(encoding, errors).checked()
        with ExitStack() as stack:
            if isinstance(file, str | os.PathLike):
                self._label = os.fspath(file)
                file = stack.enter_context(open_shard(self._label))
            else:
                self._label = str(getattr(file, "name", "the stream"))
            self._data: mmap.mmap | bytes | None
            # A GzipFile has a descriptor too, but of other bytes than it reads.
            if isinstance(getattr(file, "raw", file), io.FileIO) and file.seekable():
                file.flush()
                self._data = map_file(file)
            else:
                if file.seekable():
                    file.seek(0)
                self._data = file.read()
                file = io.BytesIO(self._data)
            members = scan(file, self._label)
        self._members = members.keep(members.flags & SYMLINK == 0)
        self._name_starts = np.append(0, terminators(self._members.names) + 1).data
        self._spans = self._members.spans.ravel().data
        self._flags = self._members.flags.data

    def __len__(self) -> int:
        return len(self._flags)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        return map(self.get_at_index, range(len(self)))

    def __getitem__(self, member: SupportsIndex | str) -> tuple[str, bytes]:
        return self.get_by_name(member) if isinstance(member, str) else self.get_at_index(member)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._find(name))

    def names(self) -> list[str]:
        """All names, in archive order."""
        return self._codec.decode_all(self._members.names, self._label)

    def get_at_index(self, index: SupportsIndex) -> tuple[str, bytes]:
        """Return the name and the bytes of the member at this position."""
        position = self._position(index)
        data = self._open_data()[self._spans[2 * position] : self._spans[2 * position + 1]]
        return self._name(position), expand_sparse(data) if self._flags[position] & SPARSE else data

    def get_by_name(self, name: str) -> tuple[str, bytes]:
        """Return the last member of that name, as extracting would."""
        if not (found := self._find(name)):
            raise KeyLookupError(f"{self._label} has no member {name!r}. names() lists them.")
        return self.get_at_index(found[-1])

    def get_file(self, index: SupportsIndex) -> tuple[str, io.BytesIO]:
        """Like `get_at_index`, but with the bytes in a `BytesIO`."""
        name, data = self.get_at_index(index)
        return name, io.BytesIO(data)

    def view(self, index: SupportsIndex) -> memoryview:
        """A read-only view of a member, valid even after `close`. Only sparse ones are copied."""
        position = self._position(index)
        if self._flags[position] & SPARSE:
            return memoryview(self.get_at_index(position)[1])
        start, end = self._spans[2 * position : 2 * position + 2]
        return memoryview(self._open_data())[start:end]

    def close(self) -> None:
        """Release the file. Results of `view` stay valid."""
        data, self._data = self._data, None
        if isinstance(data, mmap.mmap):
            with suppress(BufferError):  # the last view releases the map
                data.close()

    def __enter__(self) -> "MMIndexedTar":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @lazy_property
    def _table(self) -> NameTable:
        return NameTable.of([self.names()], len(self))

    def _find(self, name: str) -> list[int]:
        return [at for at in self._table.candidates(name) if self._name(at) == name]

    def _name(self, position: int) -> str:
        start, end = self._name_starts[position], self._name_starts[position + 1] - 1
        return self._codec.decode(self._members.names[start:end], self._label)

    def _position(self, index: SupportsIndex) -> int:
        position, count = operator.index(index), len(self._flags)
        if not -count <= position < count:
            raise IndexError(f"{self._label} has {count} members, so {position} is out of range")
        return position % count

    def _open_data(self) -> mmap.mmap | bytes:
        if self._data is None:
            raise ValueError(f"{self._label} is closed")
        return self._data
