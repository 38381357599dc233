"""Shards of real photographs, in three sizes. They are cut from those of scikit-image."""

import io
import random
from itertools import cycle
from typing import NamedTuple

from PIL import Image

import wids
from tests.photos import NAMES, photo

DISTINCT = 128
SHRUNK_SIDE = 340


class Photographs(NamedTuple):
    size: tuple[int, int]
    kilobytes: int
    samples: int


SIZES = {
    "500x375": Photographs((500, 375), 116, 2048),
    "640x480": Photographs((640, 480), 64, 2048),
    "2048x1536": Photographs((2048, 1536), 826, 512),
}


def _picture(size, rng):
    """Photographs side by side, as many as it takes: enlarging one would remove its detail."""
    names, picture = cycle(rng.sample(NAMES, len(NAMES))), Image.new("RGB", size)
    top = -rng.randrange(40)
    while top < size[1]:
        left, heights = -rng.randrange(100), []
        while left < size[0]:
            tile = photo(next(names))
            picture.paste(tile, (left, top))
            left += tile.width
            heights.append(tile.height)
        top += min(heights)
    return picture


def _jpeg(picture, quality):
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def _jpegs(kind):
    """Each picture has the quality that keeps the mean size so far nearest to the one wanted."""
    rng, quality, excess = random.Random(0), 90, 0
    for _ in range(DISTINCT):
        data = _jpeg(_picture(kind.size, rng), quality)
        yield data
        over = len(data) - 1000 * kind.kilobytes
        excess += over
        if over * excess > 0:
            quality = min(quality + (1 if over < 0 else -1), 100)


def make(name, data):
    """Write the shards once, and return their folder."""
    folder, kind = data / f"photographs-{name}", SIZES[name]
    if not (folder / "shardindex.json").exists():
        with wids.ShardWriter(folder / "%03d.tar", maxcount=kind.samples // 8) as writer:
            for number, jpeg in zip(range(kind.samples), cycle(_jpegs(kind))):
                writer.write({"__key__": f"{number:06}", "jpg": jpeg, "cls": number % 1000})
    return folder


def _shrink(sample):
    sample[".jpg"].thumbnail((SHRUNK_SIDE, SHRUNK_SIDE))
    return {"ppm": sample[".jpg"], "cls": sample[".cls"]}


def make_uncompressed(data):
    folder = data / "photographs-uncompressed"
    if not (folder / "shardindex.json").exists():
        wids.derive(wids.ShardListDataset(make("500x375", data)), _shrink, folder)
    return folder
