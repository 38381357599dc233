"""Take img2dataset's output through a score filter, new captions and derived arrays.

    python examples/recaption.py FOLDER CAPTIONS OUTPUT

FOLDER comes from `img2dataset --output_format webdataset --save_additional_columns '["score"]'`.
CAPTIONS is a CSV, JSON Lines or Parquet file with the columns `url` and `txt`.
"""

import argparse

import numpy as np

import wids


def encode(batch):
    """Stands in for an autoencoder: each image as 8x8 pixels."""
    small = [np.asarray(image.convert("RGB").resize((8, 8))) for image in batch[".jpg"]]
    return {"latent.npy": (np.stack(small) / 255).astype(np.float16)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("folder", "captions", "output"):
        parser.add_argument(name)
    parser.add_argument("--min-score", type=float, default=5)
    arguments = parser.parse_args()

    # The Parquet file beside each shard also has rows for failed downloads. They match no sample.
    ds = wids.ShardListDataset(arguments.folder).join("{stem}.parquet")
    good = ds.select(ds.table("score")["score"].to_numpy() >= arguments.min_score)
    print(f"{len(good)} of {len(ds)} samples score at least {arguments.min_score:g}")

    # A sample that has no new caption keeps its old one.
    good = good.join(arguments.captions, on="url", replace=True, missing="keep")

    # If this is stopped, the next run goes on where it was.
    latents = wids.derive(good, encode, arguments.output, batch_size=64)
    good = good.join(latents).with_transforms(["PIL", wids.to_tuple("latent.npy txt score")])

    for name, part in good.split({"train": 0.8, "val": 0.2}).items():
        print(f"{name}: {len(part)} samples")
    arrays, captions, scores = good.batch(range(min(4, len(good))))
    print(f"a batch: {arrays.shape} {captions} {scores.tolist()}")


if __name__ == "__main__":
    main()
