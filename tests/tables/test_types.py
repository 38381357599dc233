"""Whatever documents hold, a column has the same values or is refused."""

from hypothesis import given, settings
from hypothesis import strategies as st

from wids import WidsError
from wids.tables.types import MisfitError, as_array, unify

LEAVES = st.sampled_from([None, None, None, 1, -1, 0.5, 2**53 + 1, 2**63, 2**64, True, "1", b"1"])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


def essence(value):
    """An absent name equals a null, and 1 equals 1.0, but not True."""
    if isinstance(value, dict):
        return {name: essence(each) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(essence, value))
    return value, isinstance(value, bool)


def held(make):
    try:
        return essence(make().to_pylist())
    except (MisfitError, WidsError):
        return None


@settings(max_examples=300)
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_values_are_kept_however_they_are_divided_among_shards(values):
    together = held(lambda: as_array(values))
    apart = held(lambda: unify([as_array([value]) for value in values], "column", str))
    assert together == apart and together in (None, essence(values))
