"""Real photographs, which come with scikit-image."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

NAMES = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")


def are_installed():
    return find_spec("skimage") is not None


@cache
def photo(name):
    return Image.open(Path(find_spec("skimage").origin).parent / "data" / name).convert("RGB")
