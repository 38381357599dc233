"""What a descriptor without checksums can say of remote shards without downloading them."""

import logging
from collections.abc import Sequence

from wids.cache.store import Store
from wids.hints.counting import count_shards, for_each, warn_of_full_pass
from wids.hints.indexes import RemoteIndexes
from wids.index.rules import Rules
from wids.ref import ShardRef
from wids.writing.checksums import Survey, unclaimed

logger = logging.getLogger("wids.commands")


def surveys_without_download(
    store: Store, refs: Sequence[ShardRef], md5: bool
) -> dict[int, Survey]:
    """By shard number, those that take no download. It warns that the rest will take one."""
    found = {} if md5 else _surveys(store, refs)
    why = "for their checksums, which --no-md5 leaves out" if md5 else "to index them"
    rest = [ref for number, ref in enumerate(refs) if number not in found]
    warn_of_full_pass(store, rest, f"{why}. Those that an earlier run has read are skipped.")
    return found


def _surveys(store: Store, refs: Sequence[ShardRef]) -> dict[int, Survey]:
    """Only a shard whose headers have all been seen gets a published index."""
    indexes = RemoteIndexes(store, Rules())
    due = {
        number: ref
        for number, ref in enumerate(map(unclaimed, refs))
        if indexes.applies_to(ref) and not store.has_copy(ref)
    }
    indexes.finder.look(list(due.values()))
    found = {}
    for number, cached in zip(list(due), for_each(indexes.find, list(due.values())), strict=True):
        if cached:
            index = bytes(cached.index.buffer) if cached.is_exact and cached.is_rangeable else b""
            found[number] = Survey(cached.index.count, cached.stored_bytes, "", index, b"")
            del due[number]
    # A cut shard must get no count: readers take a shard of the recorded size to be whole.
    counts = count_shards(indexes, list(due.values()), skip_bad=True, hop=False)
    for (number, ref), count in zip(due.items(), counts, strict=True):
        if count and (size := store.known_size(ref.url)):
            found[number] = Survey(count.samples, size, "", b"", b"")
    if hinted := sum(not survey.published_index for survey in found.values()):
        logger.warning(
            "Shards that were not downloaded (%s) get no index. Their counts are checked when "
            "they are read. For indexes and checksums, leave out --no-md5.",
            f"{hinted:,}",
        )
    return found
