"""Audio as `(samples, rate)`, through soundfile: frames, or frames by channels, from -1 to 1."""

import io
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wids import limits
from wids.codecs.formats import require_extra

FORMATS = {
    "wav": ("WAV", "FLOAT"),
    "aiff": ("AIFF", "FLOAT"),
    "flac": ("FLAC", "PCM_24"),
    "ogg": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
}
"""For each extension, libsndfile's format, and its subtype for samples that 16 bits cannot hold."""

_MAX_CHANNELS = 255
_FRAMES_PER_WRITE = 1 << 16


def decode_audio(data: bytes) -> tuple[NDArray[np.float32], int]:
    with require_extra("soundfile", "audio").SoundFile(io.BytesIO(data)) as file:
        limits.check_expansion(4 * file.frames * file.channels, len(data))
        return file.read(dtype="float32"), file.samplerate


def encode_audio(extension: str, value: Any) -> bytes:
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise TypeError(f"it takes (samples, rate) or bytes, not {type(value).__name__}")
    samples, rate = _as_floats(np.asarray(value[0])), operator.index(value[1])
    audio_format, subtype = FORMATS[extension]
    if subtype in ("FLOAT", "PCM_24") and _fits_16_bits(samples):
        subtype = "PCM_16"
    if subtype.startswith("PCM"):
        samples = _as_integers(samples)

    buffer = io.BytesIO()
    channels = samples.shape[1] if samples.ndim == 2 else 1
    soundfile = require_extra("soundfile", "audio")
    with soundfile.SoundFile(buffer, "w", rate, channels, subtype, format=audio_format) as file:
        # libvorbis copies each write onto the stack, which a long one overflows.
        for start in range(0, len(samples), _FRAMES_PER_WRITE):
            file.write(samples[start : start + _FRAMES_PER_WRITE])
    if subtype == "FLOAT" and (peak := buffer.getvalue().find(b"PEAK", 0, 128)) >= 0:
        buffer.seek(peak + 12)
        buffer.write(bytes(4))  # the PEAK chunk's timestamp, which would differ in each run
    return buffer.getvalue()


def _as_floats(samples: NDArray[Any]) -> NDArray[Any]:
    if not (samples.ndim == 1 or (samples.ndim == 2 and samples.shape[1] <= _MAX_CHANNELS)):
        raise ValueError(f"it takes frames, or frames by channels, not the shape {samples.shape}")
    if samples.dtype == np.int16:
        return samples.astype(np.float32) / (1 << 15)
    if samples.dtype.kind != "f":
        raise TypeError(f"it takes samples of float or int16, not {samples.dtype}")
    return samples.astype(np.float32, copy=False)


def _fits_16_bits(samples: NDArray[Any]) -> bool:
    steps = samples * (1 << 15)
    return bool((steps == np.rint(steps).clip(-(1 << 15), (1 << 15) - 1)).all())


def _as_integers(samples: NDArray[Any]) -> NDArray[Any]:
    """24 bits at the top of an int32, scaled as reading scales them."""
    if not (np.abs(samples) <= 1).all():
        raise ValueError('its samples must lie from -1 to 1. Scale them, or store them as "wav"')
    return np.asarray(np.rint(samples * (1 << 23)).clip(max=(1 << 23) - 1), np.int32) << 8
