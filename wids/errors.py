"""The exception family.

Every error holds all of its context in one string, because a DataLoader rebuilds a worker's
exception from its type and its text alone.
"""


class WidsError(Exception):
    """Base of every error that wids raises about data."""


class ShardError(WidsError):
    """A shard is missing, cut, corrupt, or not what its descriptor says."""


class BadShardError(ShardError):
    """The file itself is missing, empty, cut or corrupt, so `bad_shards="skip"` leaves it out."""


class DuplicateMemberError(ShardError):
    """A name repeats within a shard, and `duplicates=` does not say what that means."""


class ShardChangedError(ShardError):
    """A shard's file was written to while it was being indexed or read."""

    @classmethod
    def of(cls, shard: str) -> "ShardChangedError":
        return cls(f"{shard} changed while it was being read. Wait until it is written.")


class DescriptorError(WidsError):
    """A descriptor, or another way of naming shards, cannot be understood."""


class DownloadError(WidsError):
    """Remote bytes could not be fetched, or arrived damaged."""


class SampleError(WidsError):
    """One sample could not be decoded, transformed or written.

    In the process that read it, these say which: `index`, `shard`, `key`, and `field` if one is
    to blame.
    """

    index: int | None = None
    shard: str | None = None
    key: str | None = None
    field: str | None = None


class JoinError(WidsError):
    """The other side of a join cannot be read, or does not fit the samples."""


class SamplerStateError(WidsError):
    """A saved sampler state is damaged, or belongs to another dataset or order."""


class KeyLookupError(WidsError, KeyError):
    """A key names no sample, or more than one."""

    def __str__(self) -> str:
        # KeyError would show the message as a quoted literal.
        return Exception.__str__(self)


def counted(count: int, noun: str) -> str:
    """For messages: "1 sample", "2,000 samples"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, so that a terminal shows `text` as text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
