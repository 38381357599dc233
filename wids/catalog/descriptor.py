"""Reading descriptors: JSON to checked, flat runs of shards."""

import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from wids import limits, urls
from wids.cache import answers
from wids.cache.store import Store
from wids.catalog.entries import ShardEntries, split_by_dataset
from wids.catalog.place import Place
from wids.errors import DescriptorError
from wids.files import open_regular
from wids.index.rules import CHOICES

KIND = "wids-shard-index-v1"


@dataclass(frozen=True)
class Part:
    """Shards that one list of one dataset names."""

    entries: ShardEntries
    names: tuple[str, ...]
    grouping: dict[str, str]
    weights: tuple[tuple[int, float | None], ...] = ()
    """From the outermost dataset inwards: its number among its siblings, and its weight."""


def read_descriptor(url: str, store: Store) -> Any:
    """Return the JSON value in a local or remote file."""
    path = urls.path_if_local(url)
    if path is None:
        data = answers.read_whole(store, url, limits.MAX_DESCRIPTOR_BYTES)
    else:
        try:
            with open_regular(path) as file:
                _check_size(os.fstat(file.fileno()).st_size, urls.redact(url))
                data = file.read()
        except OSError as error:
            raise DescriptorError(
                f"{urls.redact(url)} cannot be opened: {error.strerror}. Check the path."
            ) from error
    return parse_descriptor(data, urls.redact(url))


def parse_descriptor(data: bytes | str, label: str) -> Any:
    _check_size(len(data), label)
    try:
        return json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else data)
    except json.JSONDecodeError as error:
        before = error.doc[max(0, error.pos - 200) : error.pos + 1]
        if not error.doc.lstrip().startswith(("{", "[")):
            cause = f"it is not JSON: it begins {urls.scrub(error.doc[:80])!r}"
        elif "trailing comma" in error.msg or re.search(r",\s*[]}]\Z", before):
            cause = "JSON allows no comma before a closing bracket"
        else:
            cause = f"{error.msg}, found {error.doc[error.pos : error.pos + 12]!r}"
        raise DescriptorError(
            f"{label}, line {error.lineno}, column {error.colno}: {cause}. "
            "Correct it, or make it again with `widsindex create`."
        ) from None
    except UnicodeDecodeError as error:
        raise DescriptorError(
            f"{label}, byte {error.start}: it is not UTF-8 text, and begins {data[:20]!r}. "
            "Save it as UTF-8."
        ) from None
    except (RecursionError, ValueError) as error:
        raise DescriptorError(f"{label} is no descriptor: {error}.") from None


def as_mapping(value: Any, label: str) -> dict[str, Any]:
    """A descriptor as a dict. Some are a bare list of shards."""
    if isinstance(value, list | tuple):
        return {"shardlist": value}
    if not isinstance(value, Mapping):
        raise DescriptorError(
            f'{label} holds a {type(value).__name__}, where an object with a "shardlist" belongs.'
        )
    return dict(value)


def flatten(spec: dict[str, Any], place: Place, name: str, store: Store) -> list[Part]:
    """List the shards of a descriptor and of all that it nests, in order."""
    path = urls.path_if_local(place.file) if place.file else None
    trail = (os.path.realpath(path) if path else place.file,) if place.file else ()
    parts = list(_Walk(store).parts(spec, place, Part(ShardEntries([], place), (name,), {}), trail))
    own = spec.get("shardlist") or ()
    if spec.get("datasets") and own and isinstance(own[-1], Mapping) and "dataset" in own[-1]:
        listed = [entry["url"] for part in parts for entry in part.entries]
        if (nested := listed[len(own) :]) and nested == listed[: len(own)][-len(nested) :]:
            raise DescriptorError(
                f'{place.label} lists the shards of its "datasets" in its "shardlist" too, as '
                "`ds.spec` does, so each would be read twice. Remove one of the two keys."
            )
    return parts


class _Walk:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._datasets = 0

    def parts(
        self, spec: dict[str, Any], place: Place, outer: Part, trail: tuple[str, ...]
    ) -> Iterator[Part]:
        self._check(spec, place, len(outer.names))
        place = place.under(_text(spec, "base", place))
        outer = replace(outer, grouping=outer.grouping | _grouping(spec, place))
        shardlist, datasets = (_list(spec, key, place) for key in ("shardlist", "datasets"))

        siblings = itertools.count()
        for entries, name, weight in split_by_dataset(shardlist, place):
            if not name and not len(outer.weights) and datasets:
                weight = spec.get("weight")
            weights = (*outer.weights, (next(siblings), _weight(weight, place)))
            yield Part(
                entries, (*outer.names, name) if name else outer.names, outer.grouping, weights
            )

        for number, reference in enumerate(datasets):
            where = replace(place, label=f"{place.label}, datasets[{number}]")
            if isinstance(reference, str):
                reference = {"source_url": reference}
            inner, followed = as_mapping(reference, where.label), trail
            name, weight = _text(inner, "name", where), _weight(inner.get("weight"), where)
            while source := _text(inner, "source_url", where):
                inner, where, followed = self._follow(inner, where.resolve(source), where, followed)
                name = name or _text(inner, "name", where)
                weight = _weight(inner.get("weight"), where) if weight is None else weight
            name = name or f"{outer.names[-1]}[{number}]"
            nested = replace(
                outer,
                names=(*outer.names, name),
                weights=(*outer.weights, (next(siblings), weight)),
            )
            yield from self.parts(inner, where, nested, followed)

    def _follow(
        self, reference: dict[str, Any], url: str, place: Place, trail: tuple[str, ...]
    ) -> tuple[dict[str, Any], Place, tuple[str, ...]]:
        spec = as_mapping(read_descriptor(url, self._store), urls.redact(url))
        path = urls.path_if_local(url)
        identity = os.path.realpath(path) if path else url
        if identity in trail:
            cycle = " -> ".join(map(urls.redact, (*trail[trail.index(identity) :], identity)))
            raise DescriptorError(
                f"{place.label}: datasets form a cycle: {cycle}. Remove one link."
            )
        if reference.get("shardlist") or reference.get("datasets"):
            raise DescriptorError(
                f'{place.label} has both a "source_url" and shards of its own. Keep one of them.'
            )
        inner = Place.of_file(url)
        self._check(spec, inner, len(trail), linked=True)
        if base := _text(reference, "base", place):
            inner = replace(inner, base=place.resolve(base), base_is_fixed=True)
        return spec, inner, (*trail, identity)

    def _check(self, spec: dict[str, Any], place: Place, depth: int, linked: bool = False) -> None:
        self._datasets += not linked
        if depth > limits.MAX_DESCRIPTOR_DEPTH or self._datasets > limits.MAX_DATASETS:
            raise DescriptorError(
                f"{place.label}: datasets nest past the limit of {limits.MAX_DESCRIPTOR_DEPTH} "
                f"levels or {limits.MAX_DATASETS} datasets. List them side by side."
            )
        if spec.get("wids_version") not in (None, 1, "1"):
            raise DescriptorError(
                f"{place.label} has wids_version {spec['wids_version']!r}, and this wids reads "
                "version 1. Upgrade wids."
            )
        if not linked and "shardlist" not in spec and "datasets" not in spec:
            raise DescriptorError(
                f'{place.label} has no "shardlist" and no "datasets", only {list(spec)[:8]}. '
                "Make a descriptor with `widsindex create`."
            )


def _check_size(size: int, label: str) -> None:
    if size > limits.MAX_DESCRIPTOR_BYTES:
        raise DescriptorError(
            f"{label} is larger than a descriptor may be ({limits.MAX_DESCRIPTOR_BYTES} bytes)."
        )


def _list(spec: dict[str, Any], key: str, place: Place) -> list[Any]:
    value = spec.get(key)
    if not isinstance(value, list | tuple | None):
        raise DescriptorError(
            f'{place.label}: "{key}" must be a list, not a {type(value).__name__}.'
        )
    return value if isinstance(value, list) else list(value or ())


def _text(spec: dict[str, Any], key: str, place: Place) -> str:
    value = spec.get(key)
    if not isinstance(value, str | os.PathLike | int | None):
        raise DescriptorError(f'{place.label}: "{key}" must be text, not a {type(value).__name__}.')
    return "" if value is None else str(value)


def _weight(value: Any, place: Place) -> float | None:
    if value is None:
        return None
    try:
        if 0 <= float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise DescriptorError(f'{place.label}: "weight" must be a number of 0 or more, not {value!r}.')


def _grouping(spec: dict[str, Any], place: Place) -> dict[str, str]:
    recorded = {option: spec[option] for option in CHOICES if spec.get(option) is not None}
    for option, value in recorded.items():
        if value not in CHOICES[option]:
            raise DescriptorError(
                f'{place.label}: "{option}" must be one of {CHOICES[option]}, not {value!r}.'
            )
    return recorded
