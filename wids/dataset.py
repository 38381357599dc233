"""`ShardListDataset` and its views. Importing this imports torch, if it is installed."""

import copy
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeVar

from wids.cache.store import LocalName
from wids.catalog.catalog import Name, Shards
from wids.codecs.decoder import decode
from wids.errors import WidsError, counted
from wids.fields import FieldError, FieldNames, is_field, parse_fields
from wids.forking import lazy_property
from wids.index.rules import Rename
from wids.ints import Ints
from wids.joins.source import shard_lists, table_with_joins
from wids.layout import Layout
from wids.member_file import MemberFile
from wids.pytorch import Dataset
from wids.reading.assemble import collate_samples
from wids.reading.lazy import LazyRows
from wids.reading.reader import Reader
from wids.reading.recovery import OnError, in_context
from wids.reading.stats import Stats
from wids.rows.choosing import chosen_rows, split_rows
from wids.rows.keys import index_of
from wids.rows.numbering import Indices, as_index, as_indices, as_selection
from wids.rows.rows import Rows
from wids.rows.selection import Selection
from wids.rows.shards import open_rows
from wids.transforms import Transform

if TYPE_CHECKING:
    import pyarrow

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Self = TypeVar("Self", bound="ShardListDataset[Any]")
Transformations = str | Transform | Iterable[str | Transform] | None

logger = logging.getLogger("wids")

_ABOUT_TRANSFORMS = (
    'A transform is a function of a whole sample: pass transformations=["PIL", function], or call '
    "ds.add_transform(function)."
)


class ShardListDataset(Dataset[T_co]):
    """Random access to the samples of WebDataset tar shards, local or remote.

    `ds[i]` and `ds["key"]` give one sample: a dict of fields such as ".jpg", and "__key__".
    `ds.batch(indices)` gives many as columns. A dataset is safe to use from threads and after a
    fork, and it pickles. If the number of samples in each shard is given, making it opens no shard.

    Args:
        shards: A descriptor (a JSON list of shards), a tar file, a pattern such as
            "train-{000..099}.tar" or "*.tar", or a list of shards. Paths and URLs both work.
        transformations: A function of a sample, or a list of them. "PIL" and "numpy" decode the
            fields, `wids.decode` has more options, and None leaves them raw.
        fields: Read only these, as in "jpg;png cls". A semicolon separates alternatives.
        lazy: Give these fields as open files, as `ds.open` does, and not as copies.
        on_error: For a sample that cannot be decoded or transformed: "raise", "replace" it with
            another, or a function that takes the `SampleError` and returns a sample.
        duplicates: For a name that repeats in a shard: "error", "first", "last" or "split".
        key_dot: Whether the "first" or the "last" dot of a file name ends the key.
        rename: A function from a member's name to a new name, or to None to leave it out.
        encoding: How members' names are encoded.
        errors: What to do with a name that is not in that encoding, as in `bytes.decode`.
        cache_dir: The folder for indexes and downloads. By default WIDS_CACHE, or the user's cache.
        cache_size: The cache's limit, in bytes or as "200GB". By default WIDS_CACHE_SIZE.
        keep: Never evict this dataset's shards from the cache.
        localname: A function from a shard's URL to a path. If that file exists, it is read instead.
        lru_size: The largest number of shards to keep open.
        remote: Read remote shards by "range" request, "download" them, or choose ("auto").
        io: Read local files through mmap ("map"), with pread ("read"), or choose ("auto").
        check: Check local and cached reads against the hashes that the descriptor publishes.
        bad_shards: "error", or "skip" to leave out missing, empty and truncated shards.
        storage_options: Credentials and other options for fsspec.
        base: The folder or URL that relative shard names are in.
        dataset_name: The name, in place of the descriptor's.
        options: Top-level keys that override the descriptor's.
    """

    def __init__(
        self,
        shards: Shards,
        *,
        transformations: Transformations = "PIL",
        fields: FieldNames | None = None,
        lazy: FieldNames | None = None,
        on_error: OnError = "raise",
        duplicates: str = "error",
        key_dot: str = "first",
        rename: Rename | None = None,
        encoding: str = "utf-8",
        errors: str = "surrogateescape",
        cache_dir: Name | None = None,
        cache_size: float | str | None = None,
        keep: bool = False,
        localname: LocalName | None = None,
        lru_size: int | None = None,
        remote: str = "auto",
        io: str = "auto",
        check: bool = True,
        bad_shards: str = "error",
        storage_options: Mapping[str, Any] | None = None,
        base: Name | None = None,
        dataset_name: str | None = None,
        options: Mapping[str, Any] | None = None,
        **mistaken: NoReturn,
    ) -> None:
        for name in mistaken:
            advice = _ABOUT_TRANSFORMS if "transform" in name else "docs/api.md lists its options."
            raise TypeError(f"ShardListDataset takes no argument {name!r}. {advice}")
        if not callable(on_error) and on_error not in ("raise", "replace"):
            raise ValueError(f'on_error must be "raise", "replace" or a function, not {on_error!r}')
        self.transformations = _as_transforms(transformations)
        extensions = () if lazy is None else _lazy_extensions(lazy)
        rows = open_rows(
            shards,
            fields=fields,
            duplicates=duplicates,
            key_dot=key_dot,
            rename=rename,
            encoding=encoding,
            errors=errors,
            cache_dir=cache_dir,
            cache_size=cache_size,
            keep=keep,
            localname=localname,
            lru_size=lru_size,
            remote=remote,
            io=io,
            check=check,
            bad_shards=bad_shards,
            storage_options=storage_options,
            base=base,
            dataset_name=dataset_name,
            options=options,
        )
        self._read_from(LazyRows(rows, extensions) if extensions else rows, on_error)

    def _read_from(self, rows: Rows, on_error: OnError) -> None:
        self.sample_rows = rows
        self.total_length = len(rows)
        self.dataset_name = rows.whole.catalog.name
        self.cache_dir = rows.whole.store.cache.directory
        self._on_error = on_error
        self._substitutes: Callable[[int], Iterator[int]] = rows.substitutes
        self._renew_reader()

    def __setattr__(self, name: str, value: Any) -> None:
        # torchvision's datasets apply these. A subclass may do so too.
        if name in ("transform", "target_transform") and type(self) in (ShardListDataset, View):
            warnings.warn(f"ds.{name} has no effect. {_ABOUT_TRANSFORMS}", stacklevel=2)
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return self.total_length

    def __getitem__(self, index: SupportsIndex | str) -> Any:
        """The sample at an index, which may be negative, or the one sample with a key."""
        if type(index) is not int or not 0 <= index < self.total_length:
            if isinstance(index, str):
                return self._by_key(index, self._current_reader().sample)
            index = as_index(index, self.total_length)
        reader = self._reader
        if reader.transforms != self.transformations:
            reader = self._renew_reader()
        return reader.sample(index)

    def __getitems__(self, indices: Indices) -> list[Any]:
        """A list of samples. The disk or the network works on all of them at once."""
        if not hasattr(indices, "shape"):
            indices = list(indices)
            if indices and isinstance(indices[0], str):
                return [self[key] for key in indices]
        if self._reads_plainly():
            return self._current_reader().samples(as_indices(indices, self.total_length))
        return self._one_by_one(as_indices(indices, len(self)))

    def batch(self, indices: Indices) -> Any:
        """These samples as a dict of columns, or a tuple of them if samples are tuples.

        Numbers become a NumPy array, and arrays and tensors are stacked. Raw values are a list of
        `bytes`. All else is a list, with None where a sample lacks the field. Unless a transform
        of your own needs them, no sample is ever built, which makes this the fastest way to read.
        """
        if isinstance(indices, list | tuple) and indices and isinstance(indices[0], str):
            return collate_samples(self.__getitems__(indices), lambda: indices)
        positions = as_indices(indices, len(self))
        if self._batches_plainly():
            return self._current_reader().batch(positions)
        samples = self.__getitems__(positions.tolist())
        return collate_samples(samples, partial(self._names_for, positions))

    def __iter__(self) -> Iterator[Any]:
        if self._reads_plainly():
            return self._current_reader().in_order(len(self))
        return (self[index] for index in range(len(self)))

    def __contains__(self, key: object) -> bool:
        """Whether a sample has this key. It reads indexes, and no sample."""
        return isinstance(key, str) and bool(self.sample_rows.find(key))

    def __repr__(self) -> str:
        samples = counted(self.total_length, "sample")
        shards = counted(len(self.sample_rows.whole.catalog), "shard")
        return f"<{type(self).__name__} {self.dataset_name!r}: {samples} in {shards}>"

    def _repr_html_(self) -> str:
        from wids.display.html import for_notebook

        return for_notebook(self.sample_rows)

    def __getstate__(self) -> dict[str, Any]:
        reader = self._current_reader()
        return _without_derived(vars(self)) | {"_reader": reader}

    def __copy__(self: Self) -> Self:
        """A copy has its own transforms."""
        other = object.__new__(type(self))
        vars(other).update(_without_derived(vars(self)))
        other.transformations = _as_transforms(self.transformations)
        return other

    def index_of(self, key: str) -> int:
        """The index of the one sample with this key. The first call reads every shard's index."""
        return index_of(self.sample_rows, key)

    def column(self, field: str, indices: Indices | None = None) -> list[Any]:
        """One field, or "__key__", of many samples: decoded, and with nothing else read.

        Other transforms do not apply. Nor does `on_error`, so that values always line up.
        """
        wanted = parse_fields(field)
        if len(wanted) != 1:
            raise ValueError(f"column takes one field, not {field!r}. Call it once for each.")
        everything = range(self.total_length)
        positions = as_selection(everything if indices is None else indices, self.total_length)
        if wanted[0] == ("__key__",):
            return self.sample_rows.keys(positions)
        return self._current_reader().column(wanted[0], positions)

    def open(self, index: SupportsIndex | str, field: str) -> MemberFile:
        """One field of the sample at an index or key, as a seekable, read-only binary file.

        It reads only the blocks that are asked for, so a clip costs a small part of a video, also
        by range request. `fields=`, transforms and `on_error` do not apply. See docs/clips.md.
        """
        wanted, rows = parse_fields(field), self.sample_rows
        if len(wanted) != 1:
            raise ValueError(f"open takes one field, not {field!r}. Call it once for each.")

        def open_at(position: int) -> MemberFile:
            for name in wanted[0]:
                if file := rows.open(position, name):
                    return file
            sample = rows.identify(position)
            members = list(filter(is_field, sample.fields))
            raise in_context(FieldError.missing(wanted[0], members), sample._replace(fields=()))

        if isinstance(index, str):
            return self._by_key(index, open_at)
        return open_at(as_index(index, self.total_length))

    def table(self, columns: FieldNames) -> "pyarrow.Table":
        """Columns such as "__key__ cls json:score jpg@width", with row `i` for sample `i`.

        The first call reads what the columns need of each shard, and stores them in the cache.
        Later calls, in any process, memory-map them from there. Transforms and `on_error` do not
        apply. See docs/tables.md.
        """
        return table_with_joins(self.sample_rows, columns)

    def join(
        self,
        other: Any,
        *,
        on: str = "__key__",
        right_on: str | None = None,
        missing: str = "error",
        replace: bool = False,
        prefix: str = "",
    ) -> "ShardListDataset[Any]":
        """A view whose samples also have the values of their match in `other`. See docs/joins.md.

        `other` is a dataset; a table of pyarrow, pandas or polars; a Parquet, CSV or JSON Lines
        file or glob; or a file beside each shard, as in "{stem}.parquet", which is opened when its
        shard is first read. `on` is any column that `table` can give, and `right_on` its name in
        `other`. A sample with no match is a `JoinError`, unless `missing` is "drop" or "keep".

        A name on both sides is an error too. With `replace`, the joined value wins, and a column
        named like a field, such as "txt", becomes that field. `prefix` renames the joined values.
        """
        from wids.joins.opening import join_rows  # it imports pyarrow

        base, indices = _base_and_indices(self)
        rows, indices = join_rows(
            base.sample_rows,
            indices,
            other,
            on=on,
            right_on=right_on,
            missing=missing,
            replace=replace,
            prefix=prefix,
        )
        joined = base.with_transforms(self.transformations)
        joined._read_from(rows, base._on_error)
        return joined if indices is None else View(joined, indices)

    def having(self, fields: FieldNames) -> list[int]:
        """The indices of samples with all these fields, as in "jpg;png cls". Reads no sample."""
        found: list[int] = self.sample_rows.having(parse_fields(fields)).tolist()
        return found

    def select(self, indices: Iterable[Any]) -> "View":
        """A view of these samples, in this order. Samplers still know which shard each is in.

        Takes indices, keys or a mask, also as a column of Arrow, pandas or polars. A null in a
        mask selects nothing.
        """
        return self._view(chosen_rows(self.sample_rows, indices, len(self)))

    def split(self, shares: Mapping[str, float], *, seed: int = 0) -> dict[str, "View"]:
        """A view for each name, as in `{"train": 0.99, "val": 0.01}`. Reads no sample.

        A hash of its key places each sample, so it stays in its part when shards are added.
        """
        parts = split_rows(self.sample_rows, shares, seed)
        return {name: self._view(indices) for name, indices in parts.items()}

    def with_transforms(self: Self, transformations: Transformations) -> Self:
        """The same samples under these transforms, in place of this dataset's."""
        other = copy.copy(self)
        other.transformations = _as_transforms(transformations)
        return other

    def prefetch(self, indices: Indices) -> None:
        """Say what will be read soon, so that remote shards are fetched meanwhile. Never raises."""
        try:
            if self.layout.remote:
                self.sample_rows.prefetch(as_indices(indices, self.total_length))
        except Exception as error:
            logger.warning("prefetch did nothing: %s", error)

    def add_transform(self: Self, transform: str | Transform) -> Self:
        """Append a transform, and return this dataset."""
        self.transformations = _as_transforms(self.transformations) + _as_transforms(transform)
        return self

    def get_shard(self, index: SupportsIndex) -> tuple["View", int, dict[str, Any]]:
        """Three things about the shard that holds the sample at `index`.

        They are its undecoded samples, that sample's position among them, and its entry in the
        descriptor.
        """
        whole, position = self.sample_rows.whole, as_index(index, self.total_length)
        number = whole.numbering.shard_of(position)
        start, stop = whole.numbering.starts[number : number + 2]
        raw = object.__new__(ShardListDataset)
        raw.transformations = []
        raw._read_from(whole, "raise")
        return raw.select(range(start, stop)), position - start, whole.catalog.entry(number)

    def get_stats(self) -> Stats:
        """What this process has read, opened and downloaded. A view shares its dataset's.

        Side datasets count too, except that a joined sample is one access.
        """
        lists = shard_lists(self.sample_rows)
        counts = sum((each.store.counts.copy() for each in lists), Counter[str]())
        return Stats.of(lists[0].accesses, sum(each.opened for each in lists), counts)

    def close(self) -> None:
        """Close all shards, joined datasets' too, and stop prefetching. A read opens them again."""
        for each in shard_lists(self.sample_rows):
            each.close()

    @lazy_property
    def shards(self) -> list[dict[str, Any]]:
        """Each shard's entry, with its URL resolved."""
        return self.sample_rows.whole.catalog.entries()

    @lazy_property
    def spec(self) -> dict[str, Any]:
        """The descriptor, with the shards of nested datasets joined into its "shardlist"."""
        return self.sample_rows.whole.catalog.spec | {"shardlist": self.shards}

    @lazy_property
    def lengths(self) -> list[int]:
        """How many of these samples each shard holds."""
        lengths: list[int] = self.layout.lengths.tolist()
        return lengths

    @lazy_property
    def cum_lengths(self) -> Ints:
        """The running sum of `lengths`."""
        return self.layout.lengths.cumsum()

    @lazy_property
    def layout(self) -> Layout:
        """Which samples lie in which shard. Samplers use it to read few shards at a time."""
        return self.sample_rows.layout

    def _view(self, indices: Ints) -> "View":
        return View(self, indices)

    def _reads_plainly(self) -> bool:
        """False if a subclass's `__getitem__` must see each sample."""
        return type(self).__getitem__ is ShardListDataset.__getitem__

    def _batches_plainly(self) -> bool:
        """False if a subclass's `__getitem__` or `__getitems__` must see the samples."""
        return self._reads_plainly() and type(self).__getitems__ is ShardListDataset.__getitems__

    def _one_by_one(self, indices: Ints) -> list[Any]:
        # A subclass with another length has its own numbering, so we cannot fetch ahead for it.
        if len(self) == self.total_length:
            with suppress(WidsError):  # the subclass meets it again, and may want to handle it
                self.sample_rows.advise(indices)
        return [self[index] for index in indices.tolist()]

    def _names_for(self, indices: Ints) -> list[str]:
        if len(self) == self.total_length:
            return self.sample_rows.keys(indices)
        return [f"at index {index}" for index in indices.tolist()]

    def _by_key(self, key: str, read: Callable[[int], T]) -> T:
        """Read by key. If a shard changed after the look-up and the key moved, read again."""
        whole = self.sample_rows.whole
        while True:
            index, changes = self.index_of(key), whole.changes
            sample = read(index)
            if whole.changes == changes or self.index_of(key) == index:
                return sample

    def _current_reader(self) -> Reader:
        # `transformations` is a public list, which programs change in place.
        reader = self._reader
        return reader if reader.transforms == self.transformations else self._renew_reader()

    def _renew_reader(self) -> Reader:
        transforms = _as_transforms(self.transformations)
        if transforms != self.transformations:
            self.transformations = transforms
        self._reader: Reader = Reader(
            self.sample_rows, transforms, self._on_error, self._substitutes
        )
        return self._reader


class View(ShardListDataset[Any]):
    """`view[i]` is `view.dataset[view.indices[i]]`, so `__index__` stays the dataset's own.

    It follows its dataset's transforms until it is given some of its own.
    """

    def __init__(self, dataset: ShardListDataset[Any], indices: Ints) -> None:
        self.dataset = dataset
        self._own_transforms: list[Transform] | None = None
        self._is_plain = dataset._batches_plainly()
        self._selection = Selection.of(dataset.sample_rows, indices)
        self._read_from(self._selection, dataset._on_error)

    @property
    def indices(self) -> Ints:
        """For each sample of the view, its index in `dataset`."""
        return self._selection.indices

    @property
    def transformations(self) -> list[Transform]:
        """The view's own transforms, or if it has none, its dataset's."""
        own = self._own_transforms
        return self.dataset.transformations if own is None else own

    @transformations.setter
    def transformations(self, transforms: Transformations) -> None:
        self._own_transforms = _as_transforms(transforms)

    def __getitem__(self, index: SupportsIndex | str) -> Any:
        if self._is_plain:
            return super().__getitem__(index)
        if isinstance(index, str):
            return self._by_key(index, self.__getitem__)
        position = self.indices.item(as_index(index, len(self)))
        with self._subclass() as dataset:
            return dataset[position]

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'sample')} of {self.dataset!r}>"

    def _view(self, indices: Ints) -> "View":
        view = View(self.dataset, self.indices[indices])
        view._own_transforms = copy.copy(self._own_transforms)
        return view

    def get_shard(self, index: SupportsIndex) -> tuple["View", int, dict[str, Any]]:
        return self.dataset.get_shard(self.indices.item(as_index(index, len(self))))

    def _reads_plainly(self) -> bool:
        return self._is_plain

    def _one_by_one(self, indices: Ints) -> list[Any]:
        with self._subclass() as dataset:
            return dataset.__getitems__(self.indices[indices])

    def _renew_reader(self) -> Reader:
        if self._own_transforms is None:
            self.dataset._current_reader()  # turns names such as "PIL" into transforms
        return super()._renew_reader()

    @contextmanager
    def _subclass(self) -> Iterator[ShardListDataset[Any]]:
        """The dataset, or a copy that has this view's transforms and replaces from this view."""
        if self._on_error != "replace" and self._own_transforms is None:
            yield self.dataset
            return
        twin, rows = copy.copy(self.dataset), self.sample_rows
        twin.transformations = self.transformations
        twin._substitutes = partial(rows.whole.substitutes, among=rows.selected)
        twin._renew_reader()
        before = dict(vars(twin))
        try:
            yield twin
        finally:  # what the subclass has set on itself
            changed = {k: v for k, v in vars(twin).items() if k not in before or before[k] is not v}
            vars(self.dataset).update(changed)


def unselected(dataset: ShardListDataset[Any], rows: Rows | None = None) -> ShardListDataset[Any]:
    """The dataset that a view selects from, with the view's transforms.

    A bad sample is never replaced by another. Samples are read through `rows`, if that is given.
    """
    base, _ = _base_and_indices(dataset)
    twin = base.with_transforms(dataset.transformations)
    on_error = "raise" if base._on_error == "replace" else base._on_error
    twin._read_from(base.sample_rows if rows is None else rows, on_error)
    return twin


def _base_and_indices(dataset: ShardListDataset[Any]) -> tuple[ShardListDataset[Any], Ints | None]:
    return (dataset.dataset, dataset.indices) if isinstance(dataset, View) else (dataset, None)


def _without_derived(state: dict[str, Any]) -> dict[str, Any]:
    """Leave out attributes that are computed on demand: a view's layout is large."""
    return {name: state[name] for name in state if name not in ("layout", "cum_lengths", "lengths")}


def _lazy_extensions(lazy: FieldNames) -> tuple[str, ...]:
    if not isinstance(lazy, Iterable):
        raise TypeError(f'lazy names fields, as in lazy="mp4 flac". Found {lazy!r}.')
    return tuple(name for alternatives in parse_fields(lazy) for name in alternatives)


def _as_transforms(transformations: Transformations) -> list[Transform]:
    if transformations is None:
        return []
    if isinstance(transformations, str) or callable(transformations):
        transformations = [transformations]
    transforms = []
    for each in transformations:
        if isinstance(each, str) and each in ("PIL", "numpy"):
            each = decode(each)
        if not callable(each):
            raise (ValueError if isinstance(each, str) else TypeError)(
                f'A transform is a function, "PIL" or "numpy", not {each!r}. '
                'For other image specs, pass wids.decode("rgb8") or the like.'
            )
        transforms.append(each)
    return transforms
