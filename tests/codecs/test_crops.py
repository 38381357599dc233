"""Crops inside `decode`: their boxes, and their pixels beside Pillow's."""

import gzip
import io
import math
import pickle
import random
import re

import numpy as np
import photos
import pytest
from helpers import missing, require, run_python, write_tar
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import PHOTO, deep_png, saved, with_orientation
from PIL import Image, ImageOps

import wids
from wids.codecs import regions
from wids.codecs.images import SPECS
from wids.crops import Cut


class Fixed:
    def __init__(self, box, size, flip=False):
        self.fixed = Cut(box, size, flip)

    def cut(self, width, height, draw):
        return self.fixed


def cropped(data, crop, spec="rgb8", **options):
    return wids.decode(spec, crop=crop, **options)({".jpg": data})[".jpg"]


def by_pillow(image, cut):
    image = image.crop(cut.box).resize(cut.size, Image.BILINEAR)
    return np.asarray(ImageOps.mirror(image) if cut.flip else image)


def distance(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    return np.abs(np.asarray(ours, float) - np.asarray(theirs, float)).mean()


def opened(data):
    return Image.open(io.BytesIO(data))


@pytest.fixture
def decoded_shapes(monkeypatch):
    """The height and width of what libjpeg is asked for."""
    simplejpeg = pytest.importorskip("simplejpeg")
    shapes, real = [], simplejpeg.decode_jpeg

    def noting(data, *arguments, min_height, min_width, **options):
        shapes.append((min_height, min_width))
        return real(data, *arguments, min_height=min_height, min_width=min_width, **options)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", noting)
    return shapes


@pytest.mark.parametrize("name", photos.NAMES)
@pytest.mark.parametrize("shrink", [1, 2, 4, 8])
def test_photographs_are_within_two_levels_of_pillow(name, shrink, decoded_shapes):
    if not photos.are_installed():
        missing("install scikit-image, as the dev extra does")
    data, rng = saved(photos.photo(name), "JPEG", quality=90), random.Random(shrink)
    image, distances, shifted = opened(data).convert("RGB"), [], []
    for _ in range(12):
        side = rng.randrange(240, 290)
        room = rng.uniform(*{1: (0.5, 2.4), 2: (2.5, 4.8), 4: (5, 11.4), 8: (12, 20)}[shrink])
        left, top = rng.randrange(1, image.width - side), rng.randrange(1, image.height - side)
        box = np.array([left, top, left + side, top + side])
        crop = Fixed(tuple(box.tolist()), (int(side / room),) * 2, rng.random() < 0.5)
        ours = cropped(data, crop)
        distances.append(distance(ours, by_pillow(image, crop.fixed)))
        steps = [(1, 0, 1, 0), (-1, 0, -1, 0), (0, 1, 0, 1), (0, -1, 0, -1)]
        moved = [crop.fixed._replace(box=tuple((box + step).tolist())) for step in steps]
        shifted.append([distance(ours, by_pillow(image, cut)) for cut in moved])
    assert {width for _, width in decoded_shapes} == {math.ceil(image.width / shrink)}
    assert np.mean(distances) < 2 and max(distances) < 3
    assert np.mean(distances) < np.mean(shifted, axis=0).min()


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("restarts", [0, 3])
@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_rows_below_the_box_are_not_decoded(progressive, restarts, subsampling, decoded_shapes):
    options = {"progressive": progressive, "restart_marker_blocks": restarts}
    data = saved(PHOTO, "JPEG", subsampling=subsampling, **options)
    for bottom in range(28, 34):
        crop = Fixed((5, 10, 25, bottom), (40, 40))
        decoded_shapes.clear()
        assert distance(cropped(data, crop), by_pillow(opened(data), crop.fixed)) < 0.5
        assert decoded_shapes == [(PHOTO.height if progressive else bottom + 2, PHOTO.width)]
        assert regions.Jpeg.of(data).region(*crop.fixed[:2])


@settings(max_examples=150)
@given(st.data())
def test_any_size_and_box(data):
    width, height = data.draw(st.tuples(st.integers(1, 200), st.integers(1, 200)))
    format = data.draw(st.sampled_from(["JPEG", "PPM", "PNG"]))
    size = data.draw(st.tuples(st.integers(1, 40), st.integers(1, 40)))
    crop = data.draw(
        st.sampled_from(
            [
                wids.RandomResizedCrop(size, flip=True),
                wids.CenterCrop(size),
                wids.CenterCrop(size, 41),
            ]
        )
    )
    cut = crop.cut(width, height, random.Random(data.draw(st.integers(0, 99))).random)
    assert 0 <= cut.box[0] < cut.box[2] <= width and 0 <= cut.box[1] < cut.box[3] <= height
    image = saved(Image.new("RGB", (width, height), (200, 100, 50)), format)
    pixels = cropped(image, Fixed(*cut))
    assert pixels.shape == (*size, 3) and np.abs(pixels - np.array([200, 100, 50])).max() <= 2


FORMS = {
    "jpeg": saved(PHOTO, "JPEG"),
    "grey jpeg": saved(PHOTO.convert("L"), "JPEG"),
    "cmyk jpeg": saved(PHOTO.convert("CMYK"), "JPEG"),
    "rgb jpeg": saved(PHOTO, "JPEG", keep_rgb=True),
    "jpeg with fill bytes": saved(PHOTO, "JPEG").replace(b"\xff\xc0", b"\xff\xff\xc0", 1),
    "png": saved(PHOTO, "PNG"),
    "palette png": saved(PHOTO.quantize(), "PNG"),
    "alpha png": saved(Image.merge("RGBA", [*PHOTO.split(), PHOTO.convert("L")]), "PNG"),
    "webp": saved(PHOTO, "WEBP"),
    "ppm": saved(PHOTO, "PPM"),
    "ppm with a comment": saved(PHOTO, "PPM").replace(b"\n", b"\n# hello\n", 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_and_spec_gives_what_cropping_afterwards_would(form):
    require("torch")
    data = FORMS[form]
    for name, spec in SPECS.items():
        for box, flip in ((21, 10, 161, 123), True), ((0, 0, 100, 90), False):
            crop = Fixed(box, (80, 60), flip)
            ours, whole = cropped(data, crop, name), wids.decode(name)({".jpg": data})[".jpg"]
            assert type(ours) is type(whole) or isinstance(ours, Image.Image)
            assert np.asarray(ours).dtype == np.asarray(whole).dtype
            image = opened(data).convert(spec.mode) if spec.mode else opened(data)
            ours = np.asarray(ours) * (255 if spec.floats else 1)
            if spec.container == "torch" and ours.ndim == 3:
                ours = ours.transpose(1, 2, 0)
            assert distance(ours, by_pillow(image, crop.fixed)) < 2, name


def test_with_pillow_alone(tmp_path):
    (tmp_path / "a.jpg").write_bytes(FORMS["jpeg"])
    (tmp_path / "a.ppm").write_bytes(FORMS["ppm"])
    code = """
        import sys
        sys.modules["torch"] = sys.modules["cykooz_resizer"] = sys.modules["simplejpeg"] = None
        import numpy as np, wids
        sample = {extension: open("a" + extension, "rb").read() for extension in (".jpg", ".ppm")}
        np.save("out", list(wids.decode("rgb8", crop=wids.CenterCrop(50, 61))(sample).values()))
    """
    run_python(code, cwd=tmp_path)
    # Pillow interpolates colour where simplejpeg is asked to repeat it.
    for pixels, form in zip(np.load(tmp_path / "out.npy"), ("jpeg", "ppm"), strict=True):
        assert distance(pixels, cropped(FORMS[form], wids.CenterCrop(50, 61))) < 1


def test_deep_images_keep_their_depth():
    values = np.tile(np.arange(1000, 1040, dtype=np.uint16)[:, None], (30, 1, 3))
    crop = Fixed((10, 5, 30, 25), (20, 10), flip=True)
    expected = values[:10, 10:30][:, ::-1]
    ours = cropped(deep_png(values), crop, "numpy")
    assert ours.dtype == np.uint16 and (ours == expected).all()
    assert distance(cropped(deep_png(values), crop, "rgb") * 65535, expected) < 0.01
    big_endian = saved(Image.fromarray((values[..., 0] * 7).astype(">u2")), "TIFF")
    halved = cropped(big_endian, Fixed((0, 0, 40, 30), (20, 15)), "PIL")
    assert distance(halved, 7 * values[::2, ::2, 0] + 3.5) < 1


def test_a_tensor_cannot_be_cropped_later():
    require("torch")
    decoded = wids.decode("torchrgb8")({".jpg": FORMS["jpeg"]})
    with pytest.raises(wids.SampleError, match="Crop in the first decode"):
        wids.decode("torchrgb8", crop=wids.CenterCrop(8))(decoded)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("spec", ["rgb8", "torchrgb8"])
def test_exif_turns_the_image_before_the_box_is_chosen(orientation, format, spec):
    require("torch")
    data = with_orientation(orientation, format)
    for exif, flip in (True, True), (True, False), (False, False):
        crop = Fixed((7, 20, 100, 90), (60, 40), flip)
        image = ImageOps.exif_transpose(opened(data)) if exif else opened(data)
        ours = np.asarray(cropped(data, crop, spec, exif=exif))
        ours = ours if spec == "rgb8" else ours.transpose(1, 2, 0)
        assert distance(ours, by_pillow(image, crop.fixed)) < 2


@pytest.mark.parametrize("restarts", [0, 2])
def test_damage_is_an_error_wherever_it_is_one_without_a_crop(restarts):
    whole, rng = saved(PHOTO, "JPEG", restart_marker_blocks=restarts), random.Random(0)
    crop, errors = Fixed((0, 0, 100, 100), (101, 101)), 0
    for _ in range(300):
        at = rng.randrange(2, len(whole) * 3 // 4)
        junk = rng.choice([rng.randbytes(40), b"\xff\x02" * 8, bytes(100), None])
        data = whole[:at] + (junk + whole[at + len(junk) :] if junk else b"")
        try:
            expected = wids.decode("rgb8")({".jpg": data})[".jpg"]
        except wids.SampleError:
            errors += 1
            with pytest.raises(wids.SampleError, match="cannot be decoded"):
                cropped(data, crop)
        else:
            if expected.shape == (123, 161, 3):
                assert (
                    distance(cropped(data, crop), by_pillow(Image.fromarray(expected), crop.fixed))
                    < 2
                )
    assert errors > 100


def test_damage_in_a_later_scan_of_a_progressive_file_is_an_error():
    whole, errors = saved(PHOTO, "JPEG", progressive=True), 0
    for scan in list(re.finditer(rb"\xff\xda", whole))[1:]:
        for end in range(scan.start() - 12, scan.start() + 12):
            data = whole[:end] + b"\xff\xd9"
            try:
                wids.decode("rgb8")({".jpg": data})
            except wids.SampleError:
                errors += 1
                with pytest.raises(wids.SampleError, match="cannot be decoded"):
                    cropped(data, Fixed((0, 0, 100, 60), (100, 60)))
    assert errors > 20


@pytest.mark.parametrize("data", [b"", b"\xff\xd8\xff", FORMS["ppm"][:-1], b"P6 0 0 255 "])
def test_what_is_no_image_is_an_error(data):
    with pytest.raises(wids.SampleError, match=r"'\.jpg' cannot be decoded"):
        cropped(data, wids.CenterCrop(8))


def test_a_decompression_bomb_is_refused():
    data = bytearray(FORMS["jpeg"])
    at = data.index(b"\xff\xc0") + 5
    data[at : at + 4] = b"\xf0\x00\xf0\x00"
    with pytest.raises(wids.SampleError, match="decompression bomb"):
        cropped(bytes(data), wids.CenterCrop(8))


def boxes_as_documented(width, height, count):
    """torchvision's: uniform in area, log ratio and place. The first of ten that fits counts."""
    rng = np.random.default_rng(0)
    area = width * height * rng.uniform(0.08, 1, (count, 10))
    ratio = np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3), (count, 10)))
    across, down = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
    fits = (across <= width) & (down <= height)
    chosen, any_fits = (np.arange(count), fits.argmax(1)), fits.any(1)
    across = np.where(any_fits, across[chosen], min(width, round(height * 4 / 3))).astype(int)
    down = np.where(any_fits, down[chosen], min(height, round(width * 4 / 3))).astype(int)
    left = np.where(any_fits, rng.integers(0, width - across + 1), (width - across) // 2)
    top = np.where(any_fits, rng.integers(0, height - down + 1), (height - down) // 2)
    return np.stack([left, top, left + across, top + down], 1)


@pytest.mark.parametrize("width, height", [(500, 375), (100, 700), (900, 60), (5, 4)])
def test_random_boxes_have_torchvisions_distribution(width, height):
    crop, rng, count = wids.RandomResizedCrop(224, flip=True), random.Random(0), 20_000
    cuts = [crop.cut(width, height, rng.random) for _ in range(count)]
    assert np.mean([cut.flip for cut in cuts]) == pytest.approx(0.5, abs=0.02)

    def measures(boxes):
        across, down = (boxes[:, 2:] - boxes[:, :2]).T
        return np.sort([*boxes.T, across * down, across / down])

    ours = measures(np.array([cut.box for cut in cuts]))
    theirs = measures(boxes_as_documented(width, height, count))
    for one, other in zip(ours, theirs, strict=True):
        # Kolmogorov and Smirnov's statistic, at a significance of 1 in 1,000.
        gap = np.abs(one.searchsorted(one, "right") - other.searchsorted(one, "right")).max()
        assert gap / count < 1.95 * math.sqrt(2 / count)


def test_scale_and_ratio():
    crop = wids.RandomResizedCrop((10, 20), scale=(0.5, 0.5), ratio=(2, 2))
    (left, top, right, bottom), size, flip = crop.cut(100, 100, random.random)
    assert (right - left, bottom - top, size, flip) == (100, 50, (20, 10), False)


def test_center_crop_is_a_resize_and_then_a_crop():
    expected = PHOTO.resize((83, 64), Image.BILINEAR).crop((14, 4, 70, 60))
    assert distance(cropped(FORMS["png"], wids.CenterCrop(56, resize=64)), expected) < 0.5
    expected = PHOTO.resize((80, 61), Image.BILINEAR).crop((0, 20, 80, 40))
    assert distance(cropped(FORMS["png"], wids.CenterCrop((20, 80))), expected) < 0.5


def test_aspect_buckets_crop_to_the_assigned_size():
    buckets = wids.AspectBuckets(area=64**2, step=8)
    for size in (161, 123), (40, 160), (30, 30), (500, 20):
        image = cropped(saved(PHOTO.resize(size), "JPEG"), buckets, "pil")
        assert image.size == buckets.sizes[buckets.assign(*size)]


@pytest.fixture
def pairs(tmp_path):
    """Each sample has a photo, in one of two formats, and a copy of half the size."""
    members = []
    for number in range(12):
        image = PHOTO.resize((160 + 2 * number, 120))
        extension, format = ("jpg", "JPEG") if number % 3 else ("png", "PNG")
        members.append((f"{number}.half.png.gz", gzip.compress(saved(image.reduce(2), "PNG"))))
        members.append((f"{number}.{extension}", saved(image, format, quality=98, subsampling=0)))
    return write_tar(tmp_path / "pairs.tar", members)


RANDOM = wids.decode("rgb8", crop=wids.RandomResizedCrop(24, flip=True))
PICK = wids.to_tuple("jpg;png half.png.gz")


@pytest.mark.parametrize(
    "transforms",
    [
        [RANDOM, PICK],
        [RANDOM, dict, PICK],
        [dict, RANDOM, PICK],
        ["PIL", RANDOM, PICK],
        ["PIL", dict, RANDOM, PICK],
        ["numpy", dict, RANDOM, PICK],
    ],
)
def test_all_images_of_a_sample_get_one_box_on_every_path(pairs, transforms):
    ds = pickle.loads(pickle.dumps(wids.ShardListDataset(pairs, transformations=transforms)))
    everything = list(range(len(ds)))
    batch = zip(*ds.batch(everything), strict=True)
    samples = [*ds, *map(ds.__getitem__, everything), *ds.__getitems__(everything), *batch]
    assert max(distance(*sample) for sample in samples) < 4
    assert len({image.tobytes() for image, _ in samples}) == len(samples)


@pytest.mark.parametrize("spec", ["rgb8", "torchrgb8", "torchrgb", "l8", "numpy"])
def test_a_batch_equals_its_samples(pairs, spec):
    require("torch")
    ds = wids.ShardListDataset(pairs, transformations=wids.decode(spec, crop=wids.CenterCrop(24)))
    batch = ds.batch([1, 2, 4])
    for field in ".jpg", ".half.png.gz":
        assert (
            type(batch[field]) is type(ds[1][field]) and np.asarray(batch[field]).flags.c_contiguous
        )
        assert np.array_equal(batch[field], [np.asarray(ds[i][field]) for i in (1, 2, 4)])
    assert np.array_equal(ds.column("jpg", [2])[0], ds[2][".jpg"])
    assert ds.batch([0, 1])[".jpg"][0] is None


def test_a_bad_image_is_named_or_replaced(tmp_path):
    good = FORMS["jpeg"]
    shard = write_tar(tmp_path / "a.tar", [("a.jpg", good), ("b.jpg", good[:900]), ("c.jpg", good)])
    crop = wids.decode("rgb8", crop=wids.CenterCrop(8))
    ds = wids.ShardListDataset(shard, transformations=crop)
    for read in lambda: ds[1], lambda: ds.batch([0, 1, 2]), lambda: list(ds):
        with pytest.raises(wids.SampleError, match=r"a\.tar, key 'b'.*'\.jpg' cannot be decoded"):
            read()
    batch = wids.ShardListDataset(shard, transformations=crop, on_error="replace").batch([0, 1, 2])
    assert "b" not in batch["__key__"] and (batch[".jpg"] == ds[0][".jpg"]).all()


def test_images_of_two_buckets_cannot_share_a_batch(tmp_path):
    members = [("a.jpg", FORMS["jpeg"]), ("b.jpg", saved(PHOTO.resize((20, 80)), "JPEG"))]
    crop = wids.decode("rgb8", crop=wids.AspectBuckets(area=32**2, step=8))
    ds = wids.ShardListDataset(write_tar(tmp_path / "a.tar", members), transformations=crop)
    with pytest.raises(wids.SampleError, match="cannot be stacked"):
        ds.batch([0, 1])


def test_dataloader_workers_and_ranks_draw_their_own_crops(pairs, monkeypatch):
    torch = require("torch")
    ds, images = wids.ShardListDataset(pairs, transformations=[RANDOM, PICK]), []
    for rank in 0, 1, 0:
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(0)
        loader = torch.utils.data.DataLoader(ds, 2, sampler=[1] * 8, num_workers=2)
        images.append([image.numpy().tobytes() for batch, _ in loader for image in batch])
    assert len({*images[0], *images[1]}) == 16 and images[0] == images[2]


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: wids.RandomResizedCrop(0), "size must be"),
        (lambda: wids.RandomResizedCrop((224, 224, 3)), "size must be"),
        (lambda: wids.CenterCrop(22.4), "size must be"),
        (lambda: wids.RandomResizedCrop(8, scale=(1, 0.5)), "scale must be"),
        (lambda: wids.RandomResizedCrop(8, ratio=(0, 1)), "ratio must be"),
        (lambda: wids.RandomResizedCrop(8, flip=0.5), "flip must be"),
        (lambda: wids.CenterCrop(256, resize=224), "must be at least"),
        (lambda: wids.decode(crop=224), "crop must be"),
        (lambda: wids.decode(crop=wids.CenterCrop), "crop must be"),
        (lambda: wids.decode(crop=wids.CenterCrop(8), min_size=8), "cannot go with"),
        (lambda: wids.decode(crop=wids.CenterCrop(8), pages="all"), "cannot go with"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
