"""A shard's members before grouping. The cache keeps these where `rename=` must see each name."""

import numpy as np

from wids.files import Buffer
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.tar.members import Members

_MAGIC = b"WIDSLIST"


def pack_listing(members: Members, stamp: str) -> bytes:
    spans, flags = members.spans.astype("<i8").tobytes(), members.flags.tobytes()
    return container.pack(
        _MAGIC, [stamp.encode(), members.names, spans, flags, b"1" * members.ended]
    )


def unpack_listing(buffer: Buffer, stamp: str) -> Members:
    made_for, names, spans, flags, ended = (
        bytes(buffer[at]) for at in container.unpack(_MAGIC, buffer, 5)
    )
    if made_for != stamp.encode():
        raise DamagedIndexError("it describes an earlier state of the shard")
    pairs = np.frombuffer(spans, "<i8").reshape(-1, 2)
    return Members(names, pairs, np.frombuffer(flags, np.uint8), bool(ended))
