"""The numbered names of a writer's shards, as in "out/train-%06d.tar"."""

import os
import re
from typing import NamedTuple

from wids import urls

SHARD_NUMBER = re.compile(r"%0?\d*d")


class ShardPattern(NamedTuple):
    folder: str
    name: str

    @classmethod
    def parse(cls, pattern: str) -> "ShardPattern":
        shown = urls.redact(pattern)
        name = os.path.basename(pattern)
        if len(SHARD_NUMBER.findall(name)) != 1 or name.replace("%%", "").count("%") != 1:
            raise ValueError(f'The file name in {shown} needs one number, as in "train-%06d.tar".')
        if urls.is_named_like_tar(name) and not name.lower().endswith(".tar"):
            raise ValueError(
                f"{shown} names compressed shards, which cannot be read at random. End it in "
                '".tar", and compress single fields instead, as in "json.gz".'
            )
        return cls(urls.parent(pattern), name)

    def url(self, number: int) -> str:
        return self.beside(self.name % number)

    def beside(self, name: str) -> str:
        """A file in the shards' folder. A colon in its name opens no protocol."""
        return urls.join(self.folder, f"./{name}")

    def number_of(self, url: str) -> int | None:
        """The number of a shard that this pattern names, and None for any other file."""
        before, after = (part.replace("%%", "%") for part in SHARD_NUMBER.split(self.name))
        digits = urls.file_name(url).removeprefix(before).removesuffix(after).strip()
        is_ours = digits.isdecimal() and self.url(int(digits)) == url
        return int(digits) if is_ours else None
