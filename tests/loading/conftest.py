import pytest
from helpers import require
from loading.samples import with_crops, write_images


@pytest.fixture(scope="session")
def descriptor(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("images"))


@pytest.fixture
def ds(descriptor):
    require("torch")
    return with_crops(descriptor)
