"""The choices that decide what a sample is."""

from collections.abc import Callable
from dataclasses import dataclass

from wids.errors import ShardError
from wids.tar.members import Members, join_names
from wids.tar.names import NameCodec

Rename = Callable[[str], str | None]

GROUPING_VERSION = 2
"""Part of the names of cached indexes. Raise it when grouping changes, so they are made again."""

CHOICES = {"duplicates": ("error", "first", "last", "split"), "key_dot": ("first", "last")}
"""The options that a descriptor can record. The first choice of each is its default."""


@dataclass(frozen=True)
class Rules:
    duplicates: str = "error"
    key_dot: str = "first"
    rename: Rename | None = None
    codec: NameCodec = NameCodec()  # noqa: RUF009 (immutable)

    def __post_init__(self) -> None:
        for option, choices in CHOICES.items():
            if getattr(self, option) not in choices:
                raise ValueError(
                    f"{option} must be one of {choices}, not {getattr(self, option)!r}"
                )
        if self.rename is not None and not callable(self.rename):
            raise TypeError(f"rename must be a function of a member's name, not {self.rename!r}")
        self.codec.checked()

    def recorded(self) -> dict[str, str]:
        """The choices that are not the default, as descriptors and indexes store them."""
        chosen = {option: getattr(self, option) for option in CHOICES}
        return {option: value for option, value in chosen.items() if value != CHOICES[option][0]}

    def renamed(self, members: Members, shard: str) -> Members:
        """Apply `rename`. A dropped member gets an empty name, which belongs to no sample."""
        if self.rename is None:
            return members
        names = members.name_list()
        for position, name in enumerate(self.codec.decode_all(members.names, shard)):
            try:
                new = self.rename(name)
                if not isinstance(new, str | None) or "\0" in (new or ""):
                    raise TypeError(f"it returned {new!r}, and must return a name or None")
                if new != name:
                    names[position] = (new or "").encode(self.codec.encoding, "surrogateescape")
            except Exception as error:
                raise ShardError(f"{shard}: rename= failed on {name!r}: {error!r}") from error
        return members._replace(names=join_names(names))
