"""A sample as the bytes of its tar entries, once it is sure to read back as that sample."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from wids.codecs.encoder import RAW_TYPES, encoder_for
from wids.codecs.table import Encode, split_gzip
from wids.codecs.unchanged import Rewrite, rewriter_for
from wids.errors import SampleError, printable
from wids.index.spelling import plainly_spelled
from wids.tar.header import BLOCK
from wids.tar.writing import header
from wids.writing.originals import Originals

_PLAIN_KEY = re.compile(r"[^_./\0][^./\0]*")
_KEY_FAULTS = {
    r"\0": "holds a NUL",
    r"(\A|/)\Z": "has no file name",
    r"\A/|(\A|/)\.\./": "leads out of the archive",
    r"\.[^/]*\Z": "has a dot, where readers end a key. Replace it, as with key.replace('.', '_')",
    r"\A__[^/]*__/|(\A|/)(__MACOSX|__meta__)/": "lies in a folder that readers skip",
}


class _Field(NamedTuple):
    suffix: bytes
    name: str
    encode: Encode
    rewrite: Rewrite
    is_gzip: bool


class Recorder:
    """Encodes samples, and remembers their keys in 16 bytes each."""

    def __init__(self) -> None:
        # Digests, filed under their first two bytes. A set would take six times the memory.
        self._seen: defaultdict[bytes, bytearray] = defaultdict(bytearray)
        self._originals = Originals()

    def reserve(self, keys: Iterable[str]) -> None:
        """Take these keys for written."""
        for key in keys:
            digest = _digest(key.encode(errors="surrogateescape"))
            self._seen[digest[:2]] += digest

    def record(self, sample: Mapping[str, Any]) -> bytes:
        """The sample's entries. A `SampleError` leaves its key free for another try."""
        try:
            key = sample.get("__key__")
        except AttributeError:
            raise TypeError(
                f'write takes one sample, a dict with a "__key__", not a {type(sample).__name__}. '
                "For a dataset, call it on each sample, and leave out to_tuple."
            ) from None
        try:
            raw_key = _checked_key(key)
            digest = _digest(raw_key)
            seen = self._seen[digest[:2]]
            if digest in seen:
                raise ValueError("its key has been written before. Give each sample its own")
            fields = _checked_fields(tuple(sample))
        except ValueError as error:
            raise _refusal(key, None, str(error)) from None
        parts: list[bytes] = []
        original = self._original(sample, fields) if "__shard__" in sample else None
        for suffix, name, encode, rewrite, _ in fields:
            stored = original and original.get("." + name.removeprefix("."))
            try:
                data = rewrite(sample[name], stored) if stored else encode(sample[name])
            except Exception as error:
                raise _unencodable(key, name, error) from error
            parts += header(raw_key + suffix, len(data)), data, bytes(-len(data) % BLOCK)
        seen += digest
        return b"".join(parts)

    def _original(self, sample: Mapping[str, Any], fields: list[_Field]) -> Mapping[str, Any]:
        """The raw sample that this was read as, if some value has been decoded since."""
        for field in fields:
            if field.is_gzip or not isinstance(sample[field.name], RAW_TYPES):
                return self._originals.of(sample)
        return {}


def encoded_fields(key: str, values: Mapping[str, Any]) -> dict[str, bytes]:
    """Each value as the bytes to store, by field, with its dot."""
    try:
        fields = _checked_fields(tuple(values))
    except ValueError as error:
        raise _refusal(key, None, str(error)) from None
    encoded = {}
    for _, name, encode, _, _ in fields:
        try:
            encoded["." + name.removeprefix(".")] = encode(values[name])
        except Exception as error:
            raise _unencodable(key, name, error) from error
    return encoded


def _unencodable(key: Any, field: str, error: Exception) -> SampleError:
    return _refusal(key, field, f"field {field!r} cannot be encoded: {error}")


def _digest(key: bytes) -> bytes:
    return xxh3_128_digest(plainly_spelled(key) if b"/" in key else key)


def _refusal(key: Any, field: str | None, reason: str) -> SampleError:
    error = SampleError(f"Sample {key!r} was not written: {printable(reason).rstrip('.')}.")
    error.key, error.field = key, field
    return error


def _checked_key(key: Any) -> bytes:
    if not isinstance(key, str):
        raise ValueError('it needs a "__key__" that is a str, such as f"{number:09}"')
    if not _PLAIN_KEY.fullmatch(key):
        for pattern, fault in _KEY_FAULTS.items():
            if re.search(pattern, key):
                raise ValueError(f"its key {fault}")
    return key.encode(errors="surrogateescape")


@lru_cache(256)
def _checked_fields(names: tuple[str, ...]) -> list[_Field]:
    """The fields to store, sorted, so that a dict's order leaves no trace in the shard."""
    fields: dict[str, _Field] = {}
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(r"\.?[^./\0][^/\0]*", name)):
            raise ValueError(f'{name!r} is no field name. Use one such as "jpg" or ".seg.png"')
        if name.startswith("__") and name.endswith("__"):
            continue
        bare = name.removeprefix(".")
        suffix = b"." + bare.encode(errors="surrogateescape")
        field = _Field(suffix, name, encoder_for(bare), rewriter_for(bare), split_gzip(bare)[1])
        # WebDataset lowers the case of fields as it reads.
        if (other := fields.setdefault(bare.lower(), field)) is not field:
            raise ValueError(f"{other.name!r} and {name!r} are the same field. Keep one")
    if not fields:
        raise ValueError("it has no field, so it would leave nothing in the shard")
    return sorted(fields.values())
