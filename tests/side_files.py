"""The files that other tools leave beside a shard, in the forms of tests/fixtures/hints."""

import itertools
import json
import struct
import tarfile
from pathlib import Path

OFFSET_KINDS = ("hfutils", "webshart", "dali")
KINDS = ("stats", "sizes", *OFFSET_KINDS, "energon")
ENDINGS = {"stats": "_stats.json", "dali": ".idx", "energon": ".tar.idx"}


def side_file(shard, kind):
    return shard.with_name(
        "sizes.json" if kind == "sizes" else shard.stem + ENDINGS.get(kind, ".json")
    )


def write_side_file(shard, kind, keep=lambda member: True):
    """`keep` may leave members out, or change them."""
    with tarfile.open(shard) as tar:
        members = [member for member in tar if member.isreg() and keep(member)]
        end = tar.offset
    samples = [list(run) for _, run in itertools.groupby(members, lambda m: m.name.split(".")[0])]
    path = side_file(shard, kind)
    if kind == "energon":
        starts = [*(sample[0].offset for sample in samples), end]
        path.write_bytes(struct.pack(f"<{len(starts)}Q", *starts))
    elif kind == "dali":
        words = "{0} {1.offset_data} {1.size} {1.name}".format
        lines = (
            " ".join(words(m.name.partition(".")[2] or m.name, m) for m in each) for each in samples
        )
        path.write_text("\n".join([f"v1.2 {len(samples)}", *lines, ""]), "utf-8")
    elif kind == "sizes":
        sizes = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(sizes | {shard.name: len(samples)}))
    elif kind == "stats":
        path.write_text(json.dumps({"count": len(samples) + 1, "successes": len(samples)}))
    else:
        size = "size" if kind == "hfutils" else "length"
        files = {m.name: {"offset": m.offset_data, size: m.size} for m in members}
        path.write_text(json.dumps({"filesize": shard.stat().st_size, "files": files}))
    return path


def write_hollow_tar(path, members):
    """Members are `(name, size)`. Each begins with its name, and the rest takes no disk."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        for name, size in members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = size, 1700000000.5
            file.write(info.tobuf(tarfile.PAX_FORMAT))
            end = file.tell() + size + -size % 512
            file.write(name.encode()[:size])
            file.seek(end)
        file.write(bytes(1024))
    return path
