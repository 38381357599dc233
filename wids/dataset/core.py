"""The dataset, free of torch so that the command line can use it. `public` adds torch's base."""

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from wids.cache.directory import Cache
from wids.cache.store import LocalName, Store
from wids.catalog.catalog import Catalog, Name, Shards
from wids.codecs.decoder import decode
from wids.dataset.numbering import Indices, Ints, Numbering, as_index, as_indices
from wids.dataset.pool import Pool
from wids.dataset.queries import Queries
from wids.dataset.reader import Reader
from wids.dataset.recovery import OnError
from wids.dataset.stats import Stats
from wids.dataset.view import View
from wids.fields import FieldNames, parse_fields
from wids.index.rules import Rename, Rules
from wids.layout import Layout
from wids.remote.credentials import Credentials
from wids.tar.names import NameCodec
from wids.transforms import Transform

Self = TypeVar("Self", bound="Samples")
Transformations = str | Transform | Iterable[str | Transform] | None

logger = logging.getLogger("wids")


class Samples:
    """Random access to the samples of WebDataset tar shards. docs/api.md explains each option.

    With counts given, construction opens no shard. Safe from threads, after fork, and to pickle.
    """

    def __init__(
        self,
        shards: Shards,
        *,
        transformations: Transformations = "PIL",
        fields: FieldNames | None = None,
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
        storage_options: Mapping[str, Any] | None = None,
        base: Name | None = None,
        dataset_name: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(on_error) and on_error not in ("raise", "replace"):
            raise ValueError(f'on_error must be "raise", "replace" or a function, not {on_error!r}')
        if remote not in ("auto", "download", "range"):
            raise ValueError(f'remote must be "auto", "download" or "range", not {remote!r}')
        if lru_size is not None and lru_size < 1:
            raise ValueError(f"lru_size is a number of open shards, at least 1, not {lru_size!r}")
        self._wanted = None if fields is None else parse_fields(fields)
        self._on_error = on_error
        self.transformations = self._as_transforms(transformations)
        rules = Rules(duplicates, key_dot, rename, NameCodec(encoding, errors))
        cache = Cache(cache_dir, cache_size)
        store = Store(cache, Credentials(storage_options), keep=keep, localname=localname)

        self._catalog = Catalog(shards, store, base=base, name=dataset_name, options=options)
        store.keep |= self._catalog.keep
        self._catalog.count_missing(store, rules)
        self._numbering = Numbering(self._catalog.counts)
        self._pool = Pool(self._catalog, self._numbering.starts, store, rules, remote, lru_size)
        self._queries = Queries(self._pool, self._numbering)
        self._renew_reader()

        self.cache_dir = cache.directory
        self.dataset_name = self._catalog.name
        self.cum_lengths = self._numbering.bounds[1:]
        self.total_length = self._numbering.total

    def __len__(self) -> int:
        return self.total_length

    def __getitem__(self, index: SupportsIndex | str) -> Any:
        """The sample at an index, which may be negative, or the one sample with a key."""
        if type(index) is not int or not 0 <= index < self.total_length:
            is_key = isinstance(index, str)
            index = self.index_of(index) if is_key else as_index(index, self.total_length)  # type: ignore[arg-type]
        reader = self._reader
        if reader.transforms != self.transformations:
            reader = self._renew_reader()
        return reader.one(index)

    def __getitems__(self, indices: Indices) -> list[Any]:
        """Many samples. The disk or the network works on all of them at once."""
        if not hasattr(indices, "shape"):
            indices = list(indices)
            if indices and isinstance(indices[0], str):
                return [self[key] for key in indices]
        if not self._is_getitem_overridden():
            return self._current_reader().many(as_indices(indices, self.total_length))
        # A subclass with another length has its own numbering, so we cannot fetch ahead for it.
        positions = as_indices(indices, len(self))
        same_numbering = len(self) == self.total_length
        with self._current_reader().staged(positions) if same_numbering else nullcontext():
            return [self[index] for index in positions.tolist()]

    def __iter__(self) -> Iterator[Any]:
        return self._iterate(range(len(self)))

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.dataset_name!r}: "
            f"{self.total_length} samples in {len(self._catalog)} shards>"
        )

    def _repr_html_(self) -> str:
        from wids.display import html

        first = np.arange(min(self.total_length, html.NOTEBOOK_SAMPLES))
        return html.for_notebook(self, first, self.total_length)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reader": self._current_reader()}

    def __copy__(self: Self) -> Self:
        """A copy has its own transforms and open shards."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _pool=copy.copy(self._pool))
        other.transformations = self._as_transforms(self.transformations)
        other._renew_reader()
        return other

    def index_of(self, key: str) -> int:
        """The index of the one sample with this key. The first call reads every shard's index."""
        return self._queries.only(key, self._queries.find(key))

    def column(self, field: str, indices: Indices | None = None) -> list[Any]:
        """One field, or "__key__", of many samples: decoded, and with nothing else read.

        Other transforms do not apply. Nor does `on_error`, so that values always line up.
        """
        wanted = parse_fields(field)
        if len(wanted) != 1:
            raise ValueError(f"column takes one field, not {field!r}. Call it once for each.")
        positions = as_indices(
            range(self.total_length) if indices is None else indices, self.total_length
        )
        if wanted[0] == ("__key__",):
            return self._queries.keys(positions)
        return self._current_reader().column(wanted[0], positions)

    def having(self, fields: FieldNames) -> list[int]:
        """The indices of samples with all these fields, as in "jpg;png cls". Reads no sample."""
        found: list[int] = self._queries.having(fields, None).tolist()
        return found

    def select(self, indices: Indices) -> "View":
        """A view of these samples, in this order, that samplers still see shard by shard."""
        return View(self, as_indices(indices, len(self)))

    def prefetch(self, indices: Indices) -> None:
        """Say what will be read soon, so that remote shards are fetched meanwhile. Never raises."""
        try:
            if self.layout.remote:
                numbers = self._numbering.shards_of(as_indices(indices, self.total_length))
                distinct, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
                order = firsts.argsort()
                reads = dict(zip(distinct[order].tolist(), counts[order].tolist(), strict=True))
                self._pool.fetcher.prefetch(reads, self._current_reader().planner)
        except Exception as error:
            logger.warning("prefetch did nothing: %s", error)

    def add_transform(self: Self, transform: str | Transform) -> Self:
        """Append a transform, and return this dataset."""
        self.transformations = self._as_transforms(self.transformations)
        self.transformations += self._as_transforms(transform)
        return self

    def get_shard(self, index: SupportsIndex) -> tuple["View", int, dict[str, Any]]:
        """The shard that holds a sample, as raw samples; the sample's place in it; its entry."""
        position = as_index(index, self.total_length)
        number = int(self._numbering.shards_of(np.array([position]))[0])
        start, stop = self._numbering.starts[number : number + 2]
        return self._raw.select(range(start, stop)), position - start, self._catalog.entry(number)

    def get_stats(self) -> Stats:
        return Stats.of(self._pool.accesses, self._pool.misses, self._pool.store.counts)

    def close(self) -> None:
        """Let go of all open shards. A later read opens them again."""
        self._pool.close()
        vars(self).pop("_raw", None)

    @cached_property
    def shards(self) -> list[dict[str, Any]]:
        """Each shard's entry, with its URL resolved."""
        return self._catalog.entries()

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The descriptor, with the shards of nested datasets joined into its "shardlist"."""
        return self._catalog.spec | {"shardlist": self.shards}

    @cached_property
    def lengths(self) -> list[int]:
        lengths: list[int] = self._catalog.counts.tolist()
        return lengths

    @cached_property
    def layout(self) -> Layout:
        return self._catalog.layout()

    @cached_property
    def _raw(self) -> "Samples":
        raw = copy.copy(self)
        raw.__class__, raw.transformations = Samples, []
        return raw

    def _iterate(self, indices: range | Ints) -> Iterator[Any]:
        if self._is_getitem_overridden():
            return (self[int(index)] for index in indices)
        return self._current_reader().in_order(indices)

    def _is_getitem_overridden(self) -> bool:
        return type(self).__getitem__ is not Samples.__getitem__

    def _current_reader(self) -> Reader:
        # `transformations` is a public list, which programs change in place.
        reader = self._reader
        return reader if reader.transforms == self.transformations else self._renew_reader()

    def _renew_reader(self) -> Reader:
        transforms = self._as_transforms(self.transformations)
        if transforms != self.transformations:
            self.transformations = transforms
        self._reader: Reader = Reader(
            self._pool, self._numbering, self._wanted, transforms, self._on_error
        )
        return self._reader

    def _as_transforms(self, transformations: Transformations) -> list[Transform]:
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
