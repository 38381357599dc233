"""What is known of a shard before it is opened."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from wids import urls
from wids.errors import BadShardError, ShardError
from wids.forking import lazy_property
from wids.index.rules import Rules

_STALE_HINT = (
    "Correct or delete that file, or write a descriptor with `widsindex create`. Outside "
    "distributed jobs, opening the dataset again with this cache also corrects the count."
)


@dataclass(frozen=True)
class ShardRef:
    url: str
    nsamples: int | None = None
    filesize: int | None = None
    md5sum: str = ""
    index: str = ""
    """The URL of its published index."""
    dataset: str = ""
    grouping: dict[str, str] = field(default_factory=dict)
    """The grouping options that its descriptor records."""
    table: str = ""
    """The URL of its published columns."""
    counted_by: str = ""
    """If `nsamples` comes from a hint: that file's name, with "{stem}" for the shard's stem."""

    REPAIR: ClassVar[str] = (
        "If the shard is as it should be, repair the descriptor: "
        "`widsindex update --recount DESCRIPTOR`."
    )

    @lazy_property
    def label(self) -> str:
        """The URL as messages show it."""
        return urls.redact(self.url)

    def rules(self, asked: Rules) -> Rules:
        """The grouping that its descriptor records, except where the caller chose another."""
        return replace(asked, **(self.grouping | asked.recorded())) if self.grouping else asked  # type: ignore[arg-type]

    def regrouping(self, asked: Rules) -> str:
        """For messages: how the caller's grouping differs from that of `nsamples`, or ""."""
        if asked.rename is not None:
            return (
                "The count is of the names before rename=, which no descriptor can record. Name "
                'the shards without counts, as in "data/*.tar".'
            )
        changed = self.rules(asked).recorded().items() - self.rules(Rules()).recorded().items()
        flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in sorted(changed))
        return flags and (
            f"That is under another grouping. Record yours: `widsindex update {flags} DESCRIPTOR`."
        )

    def check_size(self, found: int, error: type[ShardError] | None = None) -> None:
        if self.filesize is None or self.filesize == found:
            return
        is_short = found < self.filesize
        cause = "It may be cut." if is_short else "It has been added to or replaced since."
        raise (error or (BadShardError if is_short else ShardError))(
            f"{self.label} has {found} bytes, but its filesize is given as {self.filesize}. "
            f"{cause} {self.REPAIR}"
        )

    def count_claim(self) -> str:
        """For messages: where `nsamples` comes from, and what it is."""
        if not self.counted_by:
            return f"its nsamples is given as {self.nsamples}"
        name = self.counted_by.replace("{stem}", urls.shard_stem(self.label))
        return f"{name} beside it says {self.nsamples}"

    def check_count(self, found: int, asked: Rules) -> None:
        if self.nsamples not in (None, found):
            remedy = _STALE_HINT if self.counted_by else self.regrouping(asked) or self.REPAIR
            raise ShardError(
                f"{self.label} holds {found} samples, but {self.count_claim()}. {remedy}"
            )
