"""Arrow's casts, prepared once. `Array.cast` takes longer than a small cast does."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def cast_to(type_name: str) -> Callable[[Any], Any]:
    from pyarrow import compute, system_memory_pool, type_for_alias

    call = compute.get_function("cast").call
    options = compute.CastOptions(type_for_alias(type_name))
    pool = system_memory_pool()  # the default one reserves 1 GiB, which counts toward `ulimit -v`
    return lambda array: call([array], options, pool)
