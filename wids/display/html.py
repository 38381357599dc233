"""Samples as HTML, for notebooks and `widsindex preview`. All data is text or a checked medium."""

import base64
import html
import io
import re
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from humanfriendly import format_size
from PIL import Image

from wids.codecs.formats import decode_gzip
from wids.codecs.images import SPECS, ImageDecoder
from wids.codecs.table import codec_for, extension_of, split_gzip
from wids.display import video
from wids.errors import WidsError, counted, printable
from wids.fields import Sample, is_field
from wids.ints import Ints
from wids.joins.source import joins_of
from wids.process import in_threads
from wids.reading.assemble import as_samples
from wids.reading.lazy import LazyRows
from wids.rows.rows import Rows

Facts = list[tuple[str, str]]

NOTEBOOK_SAMPLES = 8
_THUMBNAIL_PIXELS = 320, 320
_MAX_CHARACTERS = 2000
_MAX_AUDIO_BYTES = 4 << 20
_MAX_FIELDS = 32
_CARDS_AT_ONCE = 8
_AUDIO_TYPES = {
    "wav": "audio/wav",
    "mp3": "audio/mpeg",
    "flac": "audio/flac",
    "ogg": "audio/ogg",
    "opus": "audio/ogg",
    "m4a": "audio/mp4",
}
# Not all that `printable` escapes: real captions hold joiners and wide spaces.
_CONTROLS = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_IMAGES = ImageDecoder(SPECS["pilrgba"], _THUMBNAIL_PIXELS, pages="first")

_STYLE = """
.wids { font: 14px/1.4 system-ui, sans-serif; padding: 8px 12px; overflow-wrap: anywhere }
.wids h2 { margin: 0 0 8px }
.wids dl { columns: 400px; margin: 0 0 16px }
.wids dl div { display: flex; gap: 12px; break-inside: avoid }
.wids dt { flex: 0 0 104px; width: auto; text-align: right; font-weight: normal; opacity: .65 }
.wids dd { margin: 0; width: auto; white-space: pre-wrap }
.wids section { display: grid; grid-template-columns: repeat(auto-fill, minmax(220px, 1fr));
  gap: 12px }
.wids article { border: 1px solid #8885; border-radius: 6px; padding: 8px 10px }
.wids header { display: flex; justify-content: space-between; gap: 8px }
.wids header small { flex: none }
.wids small { display: block; opacity: .65 }
.wids article > small { margin-top: 6px }
.wids img { display: block; max-width: 100%; max-height: 200px; min-width: 64px; margin: 0 }
.wids audio { width: 100% }
.wids p, .wids pre { margin: 0; max-height: 12em; overflow: auto; white-space: pre-wrap }
.wids pre { font-size: 12px }
.wids .failed { color: #d33 }
"""


def escape(text: str) -> str:
    return html.escape(_CONTROLS.sub(lambda match: printable(match[0]), text))


def render(title: str, facts: Facts, cards: str) -> str:
    """A heading, a list of facts, and what `cards` has made."""
    rows = "".join(
        f"<div><dt>{escape(label)}</dt><dd>{escape(_shortened(text))}</dd></div>"
        for label, text in facts
        if text
    )
    # The last two classes keep a notebook from reading "$5 or $6" as mathematics.
    return (
        f'<style>{_STYLE}</style><div class="wids tex2jax_ignore mathjax_ignore">'
        f"<h2>{escape(title)}</h2><dl>{rows}</dl>"
        f"<section>{cards}</section></div>"
    )


def for_notebook(rows: Rows) -> str:
    """A dataset or a view with its first samples. Showing one starts no download of a shard."""
    whole, first = rows.whole, np.arange(min(len(rows), NOTEBOOK_SAMPLES))
    facts = [("samples", f"{len(rows):,}"), ("shards", f"{len(whole.catalog):,}")]
    numbers = whole.numbering.shards_of(rows.in_whole(first)).tolist()
    shown = first[[whole.is_at_hand(number) for number in numbers]]
    if len(shown) < len(first):
        facts.append(("not shown", "samples whose shards would have to be downloaded"))
    try:
        return render(whole.catalog.name, facts, cards(stored_samples(rows, shown)))
    except WidsError as error:
        return render(whole.catalog.name, [*facts, ("error", str(error))], "")


def stored_samples(rows: Rows, indices: Ints) -> list[Sample]:
    """Samples whose fields are `bytes` or open files, and whose joined columns are values."""
    if not joins_of(rows):
        rows, indices = LazyRows(rows.whole, video.EXTENSIONS), rows.in_whole(indices)
    raw = rows.gather(indices)
    return as_samples(raw, raw.columns)


def cards(samples: Sequence[Sample]) -> str:
    """One for each of `stored_samples`. Threads wait for the frames of remote videos together."""
    return "".join(in_threads(_card, samples, _CARDS_AT_ONCE))


def _card(sample: Sample) -> str:
    names = [name for name in sample if not name.startswith("__")]
    names.sort(
        key=lambda name: (
            not (_IMAGES.takes(_extension(name)) or _extension(name) in video.EXTENSIONS)
        )
    )
    fields = [_field(name, sample[name]) for name in names[:_MAX_FIELDS]]
    if len(names) > _MAX_FIELDS:
        fields.append(f"<small>{counted(len(names) - _MAX_FIELDS, 'more field')}</small>")
    return (
        f"<article><header><b>{escape(_shortened(sample['__key__']))}</b>"
        f"<small>{sample['__index__']}</small></header>{''.join(fields)}</article>"
    )


def _extension(field: str) -> str:
    return extension_of(split_gzip(field)[0])


def _field(name: str, data: Any) -> str:
    if not is_field(name):
        return f'<small>{escape(name)}</small><p dir="auto">{escape(_shortened(str(data)))}</p>'
    with io.BytesIO(data) if isinstance(data, bytes) else data as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        try:
            body = (
                _frame(name, file)
                if extension_of(name) in video.EXTENSIONS
                else _value(name, file.read())
            )
        except Exception as error:
            body = f'<p class="failed">{escape(_shortened(f"Cannot be decoded: {error}"))}</p>'
    return f"<small>{escape(name)} &middot; {format_size(size)}</small>{body}"


def _frame(field: str, file: IO[bytes]) -> str:
    try:
        return _picture(
            video.frame_of(file, extension_of(field), _THUMBNAIL_PIXELS).convert("RGBA")
        )
    except ImportError as error:
        return f"<small>For a frame, {escape(str(error))}</small>"


def _value(field: str, stored: bytes) -> str:
    inner, is_gzip = split_gzip(field)
    extension, data = extension_of(inner), decode_gzip(stored) if is_gzip else stored
    if _IMAGES.takes(extension):
        return _picture(_IMAGES(data))
    if extension in _AUDIO_TYPES and len(data) <= _MAX_AUDIO_BYTES:
        return f'<audio controls src="{_data_url(_AUDIO_TYPES[extension], data)}"></audio>'
    codec = codec_for(inner)
    if not (codec.decode and codec.show):
        return ""
    text = escape(_shortened(codec.show(codec.decode(data))))
    return f'<p dir="auto">{text}</p>' if codec.show is str else f"<pre>{text}</pre>"


def _picture(image: Image.Image) -> str:
    image.thumbnail(_THUMBNAIL_PIXELS)
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    buffer = io.BytesIO()
    flat.save(buffer, "JPEG", quality=85)
    return f'<img alt="" src="{_data_url("image/jpeg", buffer.getvalue())}">'


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "…"
