"""What is known of a shard before it is opened."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from wids import urls
from wids.errors import ShardError
from wids.index.rules import Rules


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

    REPAIR: ClassVar[str] = (
        "If the shard is as it should be, repair the descriptor: "
        "`widsindex update --recount DESCRIPTOR`."
    )

    @property
    def label(self) -> str:
        """The URL as messages show it."""
        return urls.redact(self.url)

    def rules(self, asked: Rules) -> Rules:
        """The grouping that its descriptor records, except where the caller chose another."""
        return replace(asked, **(self.grouping | asked.recorded())) if self.grouping else asked  # type: ignore[arg-type]

    def check_size(self, found: int, error: type[ShardError] = ShardError) -> None:
        if self.filesize not in (None, found):
            raise error(
                f"{self.label} has {found} bytes, but its filesize is given as {self.filesize}. "
                f"It may be cut. {self.REPAIR}"
            )

    def check_count(self, found: int) -> None:
        if self.nsamples not in (None, found):
            raise ShardError(
                f"{self.label} holds {found} samples, but its nsamples is given as "
                f"{self.nsamples}. {self.REPAIR}"
            )
