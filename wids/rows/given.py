"""What the tools are given: the names of shards, or a dataset that is open already."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from wids.cache.directory import Cache
from wids.cache.store import Store
from wids.catalog.catalog import Catalog, Name, Shards
from wids.index.rules import Rules
from wids.remote.credentials import Credentials

if TYPE_CHECKING:  # `widsindex create` needs none of the code that reads samples
    from wids.rows.rows import Rows


@runtime_checkable
class HasRows(Protocol):
    """A dataset or a view."""

    sample_rows: "Rows"


def refuse_options(names: Iterable[str]) -> None:
    if listed := ", ".join(names):
        raise TypeError(f"{listed} cannot be applied to a dataset that is already open")


def catalog_of(
    shards: Shards | HasRows,
    rules: Rules,
    *,
    base: Name | None = None,
    cache_dir: Name | None,
    cache_size: float | str | None,
    storage_options: Mapping[str, Any] | None,
) -> tuple[Catalog, Store, Rules]:
    """List the shards, and open none. A dataset brings its own store and rules."""
    if not isinstance(shards, HasRows):
        store = Store(Cache(cache_dir, cache_size), Credentials(storage_options))
        return Catalog(shards, store, base=base), store, rules
    options = {"base": base, "cache_dir": cache_dir, "cache_size": cache_size}
    given = options | {"storage_options": storage_options, "rename": rules.rename}
    refuse_options([*rules.recorded(), *(name for name in given if given[name] is not None)])
    whole = shards.sample_rows.whole
    return whole.catalog, whole.store, whole.rules
