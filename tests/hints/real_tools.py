"""Writes tests/fixtures/hints with the real tools: `python real_tools.py TOOL FOLDER`.

Their requirements conflict, so install each into a folder of its own, and put that on PYTHONPATH.
The fixtures are from img2dataset 1.47.0, hfutils 0.13.0, webshart 0.4.6, megatron-energon 7.4.1,
DALI 2.4.0 (wds2idx.py), NeMo 3.0.0 and Lhotse 2.0.0a7. Run img2dataset first: the others index the
shard that it writes.
"""

import importlib.util
import os
import runpy
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))
os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_OFFLINE="1", WANDB_MODE="disabled")


def img2dataset(folder):
    from img2dataset import download
    from PIL import Image
    from servers import FaultyServer

    with tempfile.TemporaryDirectory() as photos, FaultyServer(photos) as server:
        for number in (0, 1, 3, 4, 5):  # so that one download fails
            Image.new("RGB", (8, 8), (40 * number, 0, 0)).save(f"{photos}/{number}.png")
        rows = [f"{server.url}/{number}.png,photo {number}" for number in range(6)]
        Path(photos, "urls.csv").write_text("\n".join(["url,caption", *rows]))
        download(
            f"{photos}/urls.csv",
            image_size=8,
            output_folder=str(folder),
            output_format="webdataset",
            input_format="csv",
            caption_col="caption",
        )
    (folder / "00000.parquet").unlink()


def hfutils(folder):
    from hfutils.index import tar_create_index

    tar_create_index(str(folder / "00000.tar"), str(folder / "hfutils.json"), silent=True)


def webshart(folder):
    from webshart import MetadataExtractor

    with tempfile.TemporaryDirectory() as output:
        MetadataExtractor().extract_metadata(source=str(folder), destination=output)
        (folder / "webshart.json").write_bytes(Path(output, "00000.json").read_bytes())


def dali(folder):
    from wds2idx import IndexCreator

    with IndexCreator(str(folder / "00000.tar"), str(folder / "dali.idx")) as creator:
        creator.create_index()


def energon(folder):
    from megatron.energon.epathlib import EPath
    from megatron.energon.flavors.webdataset.prepare import WebdatasetPreparator

    list(WebdatasetPreparator._preprocess_tar("00000.tar", {"00000.tar": 0}, EPath(folder), 50))
    (folder / "00000.tar.idx").rename(folder / "energon.idx")


def lhotse(folder):
    """It takes each two members for a sample, so it gets a shard of its own."""
    import numpy as np
    from lhotse.array import Array
    from lhotse.indexing import create_tar_index
    from lhotse.shar.writers import ArrayTarWriter

    with ArrayTarWriter(str(folder / "pairs.tar"), shard_size=None) as writer:
        for number in range(5):
            writer.write(f"cut-{number}", np.full(3, number), Array("numpy_files", "", "", [3]))
    create_tar_index(folder / "pairs.tar", folder / "lhotse.idx")


def nemo(folder):
    """Importing NeMo's package would need all of its requirements, and this file needs none."""
    root = Path(importlib.util.find_spec("nemo").origin).parent
    names = runpy.run_path(root / "collections/common/data/lhotse/indexed_adapters.py")
    names["create_tar_index"](folder / "00000.tar", folder / "nemo.idx")


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]).resolve())
