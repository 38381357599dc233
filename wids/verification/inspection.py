"""The checks that `verify` makes on one shard. They trust nothing that the cache remembers."""

import mmap
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wids import urls
from wids.cache.indexes import scanned_index, seems_cut
from wids.cache.published import fetch_published
from wids.cache.store import Store
from wids.codecs import decoder
from wids.errors import DownloadError, DuplicateMemberError, SampleError, ShardError
from wids.fields import FieldError, normal
from wids.files import Buffer, map_file
from wids.index.container import DamagedIndexError
from wids.index.doubts import find_doubt
from wids.index.grouping import Samples, find_key_ends, group
from wids.index.rules import Rules
from wids.index.stored import About, ShardIndex, pack_index
from wids.reading.decode import FieldCodecs
from wids.reading.recovery import describe
from wids.ref import ShardRef
from wids.tar.entry import expand_sparse
from wids.tar.members import Members
from wids.tar.scan import scan
from wids.verification.findings import MAX_EXAMPLES, Findings
from wids.writing.checksums import stored_md5, unclaimed

_MAX_FIELDS = 256
"""Where every sample has fields of its own, only the commonest can be ones that most have."""


@dataclass
class Inspection:
    """What one shard has wrong, and what the checks across shards need to know of it."""

    findings: Findings = field(default_factory=Findings)
    key_hashes: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    field_counts: dict[str, int] = field(default_factory=dict)
    keys_lacking: dict[str, list[str]] = field(default_factory=dict)
    """For each of those fields, a few samples without it."""
    first_keys: list[str] = field(default_factory=list)


def inspect(ref: ShardRef, *, store: Store, rules: Rules, md5: bool, decode: bool) -> Inspection:
    result = Inspection()
    findings = result.findings
    rules = ref.rules(rules)
    shard = store.open(unclaimed(ref))
    with shard.file as file:
        data = map_file(file)
        if not (md5 or decode) and data and hasattr(mmap, "MADV_RANDOM"):
            # Or the kernel would read the data around each header that is touched.
            cast(mmap.mmap, data).madvise(mmap.MADV_RANDOM)
        md5sum = stored_md5(shard, data) if md5 and ref.md5sum else None
        _compare(findings, ref, "filesize", shard.provenance.stored_bytes)
        _compare(findings, ref, "md5sum", md5sum)
        try:
            members = rules.renamed(scan(file, ref.label), ref.label)
            samples = _group(members, rules, ref, findings)
        except ShardError as error:
            findings.add("unreadable", [str(error)])
            return result

    about = About(len(data), rules.recorded(), ended=members.ended)
    index = ShardIndex(pack_index(samples, about, ref.label))
    if ref.nsamples not in (None, index.count) and (cause := ref.regrouping(rules)):
        findings.add("regrouped", [f"{ref.label} holds {index.count}, not {ref.nsamples}. {cause}"])
    elif "repeated-name" not in findings:
        _compare(findings, ref, "nsamples", index.count)
    if ref.index and rules.rename is None and not findings:
        _check_published(findings, ref, rules, store, index, data, md5)
    if ref.table and not any(each.breaks_reading for each in findings.values()):
        _check_table(findings, ref, rules, store, index, md5)
    _check_ending(findings, ref, index)
    _check_names(findings, ref, members, rules)
    if not index.count:
        findings.add("empty-shard", [ref.label])

    keys = samples.keys.split(b"\0")[:-1]
    result.key_hashes = _hashes(keys)
    _count_fields(result, samples, keys)
    _check_grouping(findings, ref, samples, keys)
    if decode:
        findings.add("undecodable", list(_decoding_errors(ref, samples, data, rules)))
    return result


def keys_hashing_to(
    ref: ShardRef, *, store: Store, rules: Rules, wanted: NDArray[np.uint64]
) -> list[str]:
    """Look up the keys behind some of an inspection's hashes."""
    ref = unclaimed(ref)
    if ref.rules(rules).duplicates == "error":
        rules = replace(rules, duplicates="split")
    shard = store.open(ref)
    with shard.file:
        ref = replace(
            ref, filesize=shard.provenance.stored_bytes
        )  # a cut has been reported already
        keys = scanned_index(store.cache, shard, ref, rules).keys.split(b"\0")[:-1]
    return [_text(keys[row]) for row in np.flatnonzero(np.isin(_hashes(keys), wanted))]


def _hashes(keys: list[bytes]) -> NDArray[np.uint64]:
    return np.fromiter(map(xxh3_64_intdigest, keys), np.uint64, len(keys))


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def _add_names(findings: Findings, kind: str, ref: ShardRef, names: list[bytes]) -> None:
    examples = [f"{ref.label}: {_text(name)!r}" for name in names[:MAX_EXAMPLES]]
    findings.add(kind, examples, len(names))


def _compare(findings: Findings, ref: ShardRef, what: str, found: int | str | None) -> None:
    given = getattr(ref, what)
    if found is not None and given not in (None, "", found):
        findings.add(what, [f"{ref.label}: {what} is given as {given}, but is {found}"])


def _group(members: Members, rules: Rules, ref: ShardRef, findings: Findings) -> Samples:
    """Group as a reader would, and where that fails, so that the other checks can go on."""
    with suppress(DuplicateMemberError):
        return group(members, rules, ref.label)
    counts = Counter(members.keep(find_key_ends(members.names, rules.key_dot) >= 0).name_list())
    _add_names(findings, "repeated-name", ref, [name for name in counts if counts[name] > 1])
    return group(members, replace(rules, duplicates="split"), ref.label)


def _check_published(
    findings: Findings,
    ref: ShardRef,
    rules: Rules,
    store: Store,
    index: ShardIndex,
    data: Buffer,
    md5: bool,
) -> None:
    try:
        published = fetch_published(store, ref, rules)
    except DamagedIndexError as error:
        findings.add("wrong-index", [str(error).removesuffix(ref.REPAIR).strip()])
    except DownloadError as error:
        findings.add("missing-index", [str(error)])
    else:
        theirs = ShardIndex(published)
        md5sum, blocks = theirs.about.md5sum, theirs.has_block_checks
        # With a checksum, an index covers the members' data, which `md5=False` leaves unread.
        if (md5 or not md5sum) and published != index.published(data, md5sum, blocks):
            findings.add("wrong-index", [f"{urls.redact(ref.index)} is of another {ref.label}"])


def _check_table(
    findings: Findings, ref: ShardRef, rules: Rules, store: Store, index: ShardIndex, md5: bool
) -> None:
    from wids.tables.published import PublishedTable, can_serve, pack_table  # it imports pyarrow

    if not can_serve(ref, rules):
        return
    try:
        table = PublishedTable(store, replace(ref, nsamples=index.count))
        table.arrays(table.specs)
        if md5:  # or else the members' data stays unread
            with (shard := store.open(ref)).file:
                made = pack_table(shard, ref, index, ref.md5sum, table.specs)
            if made != table.data:
                label = urls.redact(ref.table)
                findings.add("wrong-table", [f"{label} has other values than {ref.label}"])
    except (DamagedIndexError, SampleError) as error:
        findings.add("wrong-table", [str(error)])
    except DownloadError as error:
        findings.add("missing-table", [str(error)])


def _check_ending(findings: Findings, ref: ShardRef, index: ShardIndex) -> None:
    if index.about.ended:
        return
    if seems_cut(index, ref) or "filesize" in findings:
        cut = f"{ref.label} has no end marker: it is cut at byte {index.about.shard_bytes}."
        findings.add("unreadable", [cut])
    else:
        findings.add("no-end-marker", [ref.label])


def _check_names(findings: Findings, ref: ShardRef, members: Members, rules: Rules) -> None:
    ignored = members.keep(find_key_ends(members.names, rules.key_dot) < 0).name_list()
    _add_names(findings, "ignored-member", ref, [name for name in ignored if name])
    if not _is_utf8(members.names):
        odd = [name for name in members.name_list() if not _is_utf8(name)]
        findings.add(
            "not-utf8", [f"{ref.label}: {name!r}" for name in odd[:MAX_EXAMPLES]], len(odd)
        )


def _is_utf8(name: bytes) -> bool:
    try:
        name.decode()
    except UnicodeDecodeError:
        return False
    return True


def _count_fields(result: Inspection, samples: Samples, keys: list[bytes]) -> None:
    shapes = [{normal(_text(field.name)) for field in shape} for shape in samples.shapes]
    counts: Counter[str] = Counter()
    for shape, count in zip(shapes, np.bincount(samples.shape_numbers).tolist(), strict=True):
        counts.update(dict.fromkeys(sorted(shape), count))
    result.field_counts = dict(counts.most_common(_MAX_FIELDS))
    result.first_keys = [_text(key) for key in keys[:MAX_EXAMPLES]]
    for name, count in result.field_counts.items():
        if count < len(keys):
            lacks = np.array([name not in shape for shape in shapes])[samples.shape_numbers]
            rows = np.flatnonzero(lacks)[:MAX_EXAMPLES]
            result.keys_lacking[name] = [_text(keys[row]) for row in rows]


def _check_grouping(findings: Findings, ref: ShardRef, samples: Samples, keys: list[bytes]) -> None:
    if doubt := find_doubt(samples.shapes, samples.shape_numbers):
        rows = np.flatnonzero(np.isin(samples.shape_numbers, doubt.shape_numbers)).tolist()
        shapes = (samples.shapes[samples.shape_numbers[row]] for row in rows)
        names = [
            keys[row] + name for row, each in zip(rows, shapes, strict=True) for name, _ in each
        ]
        _add_names(findings, doubt.kind, ref, names)


def _decoding_errors(ref: ShardRef, samples: Samples, data: Buffer, rules: Rules) -> Iterator[str]:
    codecs, spans = FieldCodecs(decoder.decode("PIL")), samples.spans.tolist()
    shapes = [
        [(rules.codec.decode(name, ref.label), is_sparse) for name, is_sparse in shape]
        for shape in samples.shapes
    ]
    keys = rules.codec.decode_all(samples.keys, ref.label)
    rows = keys, samples.first_members.tolist(), samples.shape_numbers.tolist()
    for key, first, shape in zip(*rows, strict=True):
        for member, (name, is_sparse) in enumerate(shapes[shape], first):
            stored = bytes(data[slice(*spans[member])])
            try:
                codecs[name](expand_sparse(stored) if is_sparse else stored)
            except Exception as error:
                yield f"{ref.label}, key {key!r}: {describe(FieldError.decoding(name, error))}"
                break
