"""The extensions that `also=` and `allow_pickle=` open, and the writer's side of them."""

import io
import pickle
import time
from fractions import Fraction

import numpy as np
import pytest
from pictures import PHOTO

from wids import SampleError, decode, limits
from wids.codecs.encoder import encoder_for

ARRAYS = [np.arange(6, dtype=np.int16).reshape(2, 3), np.float32([0.5] * 40)]
DOCUMENT = {"a": [1, 2.5, None], "é": "text"}
VALUES = {
    **dict.fromkeys(["transcript", "html", "htm"], "café"),
    **dict.fromkeys(["class", "count", "index", "inx", "id"], 17),
    **dict.fromkeys(["jsn", "msg", "msgpack", "cbor"], DOCUMENT),
    **dict.fromkeys(["ten", "tb", "tenbin"], ARRAYS),
    **{field: {"a": ARRAYS[0], "file": ARRAYS[1]} for field in ("npz", "npz.gz")},
    "tiff": np.asarray(PHOTO),
}
TONE = np.sin(np.arange(48_000, dtype=np.float32) / 20) / 2


def round_trip(field, value, **options):
    return decode("numpy", **options)({field: encoder_for(field)(value)})[field]


@pytest.mark.parametrize("field", VALUES)
def test_values_read_back_on_request_and_are_raw_otherwise(field):
    if field == "cbor":
        pytest.importorskip("cbor2")
    for also in ("all", f".{field.upper().removesuffix('.GZ')} txt"):
        np.testing.assert_equal(round_trip(field, VALUES[field], also=also), VALUES[field])
    assert isinstance(round_trip(field, VALUES[field]), bytes | io.BytesIO)


@pytest.mark.parametrize("field", ["transcript", "id", "jsn", "msg", "ten", "tb", "npz", "pyd"])
def test_webdataset_and_wids_read_each_others_values(field):
    webdataset = pytest.importorskip("webdataset")
    value = {"npz": {"a": ARRAYS[0]}, "pyd": DOCUMENT}.get(field) or VALUES[field]
    theirs = bytes(webdataset.writer.default_handlers[field](value))
    np.testing.assert_equal(decode(also="all", allow_pickle=True)({field: theirs})[field], value)
    ours = encoder_for(field)(value)
    np.testing.assert_equal(webdataset.autodecode.decoders[field](ours), value)


def test_every_extension_of_webdataset_is_known():
    webdataset = pytest.importorskip("webdataset")
    decoder = pickle.loads(pickle.dumps(decode(also="all", allow_pickle=True)))
    extensions = {*webdataset.autodecode.decoders, *webdataset.writer.default_handlers}
    assert [extension for extension in extensions if not decoder.codec(extension).decode] == []


@pytest.mark.parametrize("field", ["id", "class", "msg", "image"])
def test_text_under_an_ordinary_word_stays_text(field):
    assert encoder_for(field)("a-17") == b"a-17"


@pytest.mark.parametrize("also, words", [("mp4", "decoders="), ("pkl", "allow_pickle=True")])
def test_an_extension_that_also_cannot_take(also, words):
    with pytest.raises(ValueError, match=words):
        decode(also=also)


def test_cut_tenbin_data_is_an_error():
    with pytest.raises(SampleError, match="it is cut"):
        decode(also="ten")({"ten": encoder_for("ten")(ARRAYS)[:-100]})


def test_a_mask_is_not_dropped():
    with pytest.raises(TypeError, match="mask"):
        encoder_for("npy")(np.ma.masked_equal([1, 2], 2))


@pytest.mark.parametrize("field", ["npz", "flac"])
def test_nothing_expands_without_limit(field, monkeypatch):
    pytest.importorskip("soundfile")
    zeros = np.zeros(10**6, np.float32)
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE_BYTES", 1000)
    with pytest.raises(SampleError, match="expand past the limit"):
        round_trip(field, {"a": zeros} if field == "npz" else (zeros, 8000), also="all")


class TestAudio:
    @pytest.fixture(autouse=True)
    def _soundfile(self):
        pytest.importorskip("soundfile")

    @pytest.mark.parametrize(
        "field, error",
        [("wav", 0), ("aiff", 0), ("flac", 2**-24), ("ogg", 0.1), ("opus", 0.1), ("mp3", 0.1)],
    )
    @pytest.mark.parametrize("tone", [TONE, np.stack([TONE, -TONE], 1)], ids=["mono", "stereo"])
    def test_it_reads_back(self, field, error, tone):
        samples, rate = round_trip(field, (tone, 48_000), also=field)
        assert (samples.dtype, samples.shape, rate) == (np.float32, tone.shape, 48_000)
        assert np.abs(samples - tone)[500:-500].max() <= error

    @pytest.mark.parametrize("field", ["wav", "flac"])
    def test_16_bit_samples_stay_exact_and_small(self, field):
        steps = np.arange(-32768, 32768).astype(np.int16)
        samples, _ = round_trip(field, (steps, 8000), also=field)
        assert np.array_equal(samples * 32768, steps)
        assert len(encoder_for(field)((samples, 8000))) < 2.1 * len(steps)

    def test_the_bytes_do_not_hold_the_time(self):
        before = int(time.time())
        data = encoder_for("wav")((TONE, 8000))
        assert not any(now.to_bytes(4, "little") in data[:128] for now in (before, before + 1))

    @pytest.mark.parametrize(
        "value, words",
        [((TONE * 3, 8000), "from -1 to 1"), ((TONE[None], 8000), "shape"), (TONE, "rate")],
        ids=range(3),
    )
    def test_mistakes(self, value, words):
        with pytest.raises((TypeError, ValueError), match=words):
            encoder_for("flac")(value)


def test_allow_pickle_covers_all_that_needs_it():
    torch = pytest.importorskip("torch")
    half, buffers = Fraction(1, 2), {name: io.BytesIO() for name in ("npy", "npz", "pt")}
    np.save(buffers["npy"], np.array([half]))
    np.savez(buffers["npz"], a=np.array([half]))
    torch.save(half, buffers["pt"])
    for field, data in buffers.items():
        with pytest.raises(SampleError, match="allow_pickle"):
            decode(also="all")({field: data})
    pickles = {name: encoder_for(name)(half) for name in ("pkl", "pickle", "pyd")}
    assert decode(also="all")(pickles) == pickles
    values = {"npy": [half], "npz": {"a": [half]}} | dict.fromkeys(["pt", *pickles], half)
    np.testing.assert_equal(decode(also="npz", allow_pickle=True)(buffers | pickles), values)


@pytest.mark.parametrize("version", ["2.1.0", "2.9.1+cu128", "2.10.0a0+git1234"])
def test_a_torch_whose_weights_only_is_unsafe_loads_nothing_unasked(version, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch, "__version__", version)
    with monkeypatch.context() as patch:
        loads = []
        patch.setattr(torch, "load", lambda *_, **__: loads.append(1))
        data = encoder_for("pth")({"w": torch.ones(2)})
        with pytest.raises(SampleError, match=r"torch 2\.10 or later.*allow_pickle=True"):
            decode()({"pth": data})
        assert loads == []
    assert decode(allow_pickle=True)({"pth": data})["pth"]["w"].tolist() == [1, 1]
