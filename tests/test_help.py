"""What `help()` shows."""

import inspect

import pytest

import wids


@pytest.mark.parametrize("name", wids.__all__)
def test_every_public_name_and_method_has_a_docstring(name):
    public = getattr(wids, name)
    assert public.__doc__
    ours = [each for each in getattr(public, "__mro__", ()) if each.__module__.startswith("wids")]
    methods = {
        method
        for each in ours
        for method, value in vars(each).items()
        if not method.startswith("_") and hasattr(value, "__get__")
    }
    assert [method for method in methods if not inspect.getdoc(getattr(public, method))] == []


def test_the_dataset_explains_each_of_its_options():
    options = inspect.signature(wids.ShardListDataset.__init__).parameters.keys()
    missing = {name for name in options if f" {name}: " not in wids.ShardListDataset.__doc__}
    assert missing == {"self", "mistaken"}
