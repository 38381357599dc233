"""Depth, range, pages and orientation."""

import contextlib
import io

import numpy as np
import pytest
from pictures import PHOTO, deep_png, deep_ppm, deep_tiff, paged, saved, with_orientation
from PIL import Image, ImageOps

from wids import SampleError, decode
from wids.codecs.encoder import encoder_for
from wids.codecs.images import SPECS

DEEP = np.random.default_rng(0).integers(0, 1 << 16, (5, 7, 4), np.uint16)
DEEP[0, 0] = 32_900
PAGES = np.random.default_rng(1).integers(0, 256, (3, 5, 7), np.uint8)
DEEP_COLOR = {
    "png": deep_png(DEEP[..., :3]),
    "ppm": deep_ppm(DEEP[..., :3]),
    "little.tif": deep_tiff(DEEP[..., :3]),
    "big.tif": deep_tiff(DEEP[..., :3], ">"),
    "deflated.tif": deep_tiff(DEEP[..., :3], ">", deflate=True),
}


def decoded(field, data, spec, **options):
    if "torch" in spec:
        pytest.importorskip("torch")
    return decode(spec, also="all", **options)({field: data})[field]


@pytest.mark.parametrize("field", DEEP_COLOR)
def test_16_bit_color_keeps_its_depth(field):
    data, values = DEEP_COLOR[field], DEEP[..., :3]
    stored = decoded(field, data, "numpy")
    assert stored.dtype == np.uint16 and np.array_equal(stored, values)
    assert np.allclose(decoded(field, data, "rgb") * 65535, values, atol=0.01)
    assert np.allclose(decoded(field, data, "l") * 65535, values @ [0.299, 0.587, 0.114], atol=0.1)
    assert np.allclose(decoded(field, data, "rgb8"), values / 257, atol=1)
    with pytest.warns(UserWarning, match='more than 8 bits.*"numpy" keeps them all'):
        assert decoded(field, data, "PIL").mode == "RGB"


@pytest.mark.parametrize("channels", [2, 4])
def test_16_bit_alpha(channels):
    values = DEEP[..., :channels]
    assert np.array_equal(decoded("png", deep_png(values), "numpy"), values)
    alpha = decoded("png", deep_png(values), "torchrgba")[3].numpy()
    assert np.allclose(alpha * 65535, values[..., -1], atol=0.01)


def test_depth_that_pillow_cannot_reach_is_not_dropped_in_silence():
    data = saved(PHOTO, "SGI", bpc=2)
    with pytest.raises(SampleError, match="only the top 8 bits of this SGI"):
        decoded("sgi", data, "numpy")
    with pytest.warns(UserWarning, match="more than 8 bits"):
        assert decoded("sgi", data, "rgb").shape == (123, 161, 3)


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_16_bit_grey_keeps_its_depth_as_floats(dtype):
    data = saved(Image.fromarray(DEEP[..., 0].astype(dtype)), "TIFF")
    assert np.allclose(decoded("tiff", data, "l") * 65535, DEEP[..., 0], atol=0.01)
    assert decoded("tiff", data, "numpy").dtype == np.uint16


@pytest.mark.parametrize("values", [np.float32([[-3.5, 0.25, 900]]), np.int32([[-5, 0, 70_000]])])
def test_values_with_no_fixed_range_are_kept_or_refused(values):
    data = saved(Image.fromarray(values), "TIFF")
    for spec in ("l", "numpy"):
        assert np.array_equal(decoded("tiff", data, spec), values)
    assert np.array_equal(decoded("tiff", data, "rgb")[..., 2], values)
    for spec in ("l8", "pil"):
        with pytest.raises(SampleError, match=r"values run from -.* fit in 8 bits"):
            decoded("tiff", data, spec)


def test_tiffs_that_pillow_would_misread():
    unsigned = deep_tiff(np.uint16([[[0, 0xFFFF]]]), tags={258: 32, 262: 1, 277: 1})
    assert decoded("tiff", unsigned, "numpy").tolist() == [[0xFFFF0000]]
    with pytest.raises(SampleError, match="plane by plane"):
        decoded("tiff", deep_tiff(DEEP[..., :3], tags={284: 2}), "rgb8")


def test_floats_from_0_to_1_fill_8_bits():
    data = saved(Image.fromarray(np.float32([[0, 0.25, 1]])), "TIFF")
    assert decoded("tiff", data, "l8").tolist() == [[0, 64, 255]]
    assert decoded("tiff", data, "l").tolist() == [[0, 0.25, 1]]


def test_pages_are_never_dropped_unasked():
    data = paged(PAGES)
    for spec in ("l8", "numpy", "PIL"):
        with pytest.raises(SampleError, match=r'3 pages.*pages="all"'):
            decoded("tiff", data, spec)
    assert np.array_equal(decoded("tiff", data, "l8", pages="first"), PAGES[0])
    assert np.array_equal(decoded("tiff", data, "numpy", pages="all"), PAGES)
    assert np.array_equal(decoded("tiff", data, "pill", pages="all"), PAGES)
    assert np.array_equal(decoded("tiff", data, "torchrgb8", pages="all")[:, 1].numpy(), PAGES)
    assert decoded("jpg", saved(PHOTO, "JPEG"), "rgb8", pages="all").shape == (1, 123, 161, 3)
    with pytest.raises(SampleError, match="pages differ"):
        decoded("tiff", paged([PAGES[0], PAGES[1, :2]]), "l8", pages="all")


@pytest.mark.parametrize("format", ["GIF", "PNG"])
def test_an_animation_gives_its_first_frame_and_says_so(format):
    data = paged(PAGES, format)
    with pytest.warns(UserWarning, match=f"first frame of an animated {format}"):
        assert np.array_equal(decoded(format, data, "l8"), PAGES[0])
    assert np.array_equal(decoded(format, data, "l8", pages="all"), PAGES)


@pytest.mark.filterwarnings("error")
def test_thumbnails_and_depth_maps_are_no_pages():
    pyramid = saved(
        PHOTO, "TIFF", save_all=True, append_images=[PHOTO.reduce(4)], tiffinfo={254: 1}
    )
    assert np.array_equal(decoded("tiff", pyramid, "rgb8"), PHOTO)
    assert decoded("jpg", paged(PAGES[:2], "MPO"), "pil").size == (7, 5)


def each_form_that_pillow_writes():
    small = PHOTO.resize((16, 16))
    modes = ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr")
    images = [small.convert(mode) for mode in modes]
    images += [Image.merge("LAB", small.split()), Image.fromarray(DEEP[..., 0])]
    images += [Image.fromarray(np.float32(PAGES[0] / 255))]
    extensions = (
        "png",
        "jpg",
        "tiff",
        "webp",
        "gif",
        "bmp",
        "ppm",
        "tga",
        "pcx",
        "jp2",
        "ico",
        "sgi",
    )
    for extension in extensions:
        for image in images:
            with contextlib.suppress(OSError, ValueError, KeyError):
                data = saved(image.copy(), Image.registered_extensions()[f".{extension}"])
                if np.asarray(Image.open(io.BytesIO(data))).any():
                    yield extension, image, data


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_mode_of_every_format_works_under_every_spec():
    forms = list(each_form_that_pillow_writes())
    assert len(forms) > 60
    for name, spec in SPECS.items():
        for extension, image, data in forms:
            value = decoded(extension, data, name)
            pixels = value.numpy() if spec.container == "torch" else np.asarray(value)
            assert pixels.any(), (name, extension, image.mode)
            if spec.mode:
                assert pixels.size == image.width * image.height * len(spec.mode)
                assert pixels.dtype == (np.float32 if spec.floats else np.uint8)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_exif_turns_images_upright(orientation, format):
    data = with_orientation(orientation, format)
    stored = Image.open(io.BytesIO(data))
    for spec in ("PIL", "rgb8"):
        upright = decoded(format, data, spec, exif=True)
        assert np.array_equal(upright, ImageOps.exif_transpose(stored))
        assert np.array_equal(decoded(format, data, spec), stored)


def test_min_size_is_of_the_upright_image():
    upright = decoded("jpg", with_orientation(6), "rgb8", exif=True, min_size=(80, 10))
    assert upright.shape == (81, 62, 3)


@pytest.mark.parametrize(
    "field, value, words",
    [
        ("webp", DEEP[..., 0], "cannot hold"),
        ("gif", DEEP[..., 0], "cannot hold"),
        ("ppm", PHOTO.convert("LA").convert("RGBA").rotate(9), "cannot hold"),
        ("png", DEEP[..., :3], 'store them as "npy"'),
        ("tiff", Image.open(io.BytesIO(paged(PAGES))), "several pages"),
    ],
    ids=range(5),
)
def test_the_writer_refuses_to_lose_depth_channels_or_pages(field, value, words):
    with pytest.raises((TypeError, ValueError), match=words):
        encoder_for(field)(value)


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int32", "float32"])
def test_deep_grey_arrays_read_back_from_tiff(dtype):
    values = DEEP[..., 0].astype(dtype)
    stored = decoded("tiff", encoder_for("tiff")(values), "numpy")
    assert stored.dtype == dtype and stored.tobytes() == values.tobytes()
