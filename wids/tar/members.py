"""The members of a tar, as flat arrays."""

import posixpath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids import limits
from wids.tar.header import MalformedError

SPARSE, SYMLINK, DANGLING = 1, 2, 4


class Members(NamedTuple):
    """Files, hard links and symlinks in archive order. Links hold their target's span."""

    names: bytes
    """Raw names, each followed by a NUL."""
    spans: NDArray[np.int64]
    """(members, 2): the start and end of the data, or of the whole entry if it is sparse."""
    flags: NDArray[np.uint8]
    ended: bool = True
    """Whether an end marker follows them. A tar cut between two members lacks only that."""

    def name_list(self) -> list[bytes]:
        return self.names.split(b"\0")[:-1]

    def keep(self, kept: NDArray[np.bool_]) -> "Members":
        if kept.all():
            return self
        letters = np.frombuffer(self.names, np.uint8)
        lengths = np.diff(terminators(self.names), prepend=-1)
        names = letters[kept.repeat(lengths)].tobytes()
        return Members(names, self.spans[kept], self.flags[kept], self.ended)


def terminators(names: bytes) -> NDArray[np.int64]:
    """The offset of each NUL."""
    return np.flatnonzero(np.frombuffer(names, np.uint8) == 0)


def join_names(names: list[bytes]) -> bytes:
    return b"\0".join([*names, b""])


def resolve_links(members: Members, targets: dict[int, bytes]) -> None:
    """Give each link, by its position, the span of the member that its target names."""
    names = members.name_list()
    latest: dict[bytes, int] = {}
    for position, name in enumerate(names):
        if position in targets and not members.flags[position] & SYMLINK:
            # A hard link means the newest earlier member of that name.
            target = latest.get(posixpath.normpath(targets[position]))
            if target is None:
                raise MalformedError(
                    f"hard link {name!r} points to {targets[position]!r}, which is not in the "
                    "shard (pack it with `tar --hard-dereference`)"
                )
            members.spans[position] = members.spans[target]
            members.flags[position] = members.flags[target]
            targets[position] = targets.get(target, b"")
        latest[posixpath.normpath(name)] = position

    for link in np.flatnonzero(members.flags & SYMLINK).tolist():
        found: int | None = link
        for _ in range(limits.MAX_LINK_HOPS):
            if found is None or not members.flags[found] & SYMLINK:
                break
            path = posixpath.join(posixpath.dirname(names[found]), targets[found])
            found = latest.get(posixpath.normpath(path))
        if found is None or members.flags[found] & SYMLINK:
            members.flags[link] |= DANGLING
        else:
            members.spans[link] = members.spans[found]
            members.flags[link] |= members.flags[found]
