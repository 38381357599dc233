import json

import pytest
from helpers import write_tar
from tools.conftest import here, widsindex  # noqa: F401
from tools.making import image_bytes


@pytest.fixture
def data(tmp_path):
    """Three shards of four samples. Sample `i` has the score `i / 2`."""
    for number in range(3):
        members = [
            (f"{i:04}.{field}", value)
            for i in range(4 * number, 4 * number + 4)
            for field, value in [
                ("jpg", image_bytes()),
                ("json", json.dumps({"score": i / 2}).encode()),
            ]
        ]
        write_tar(tmp_path / "data" / f"{number}.tar", members)
    return tmp_path / "data"
