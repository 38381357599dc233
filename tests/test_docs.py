"""The manual's examples run, and its links lead somewhere.

The pages on samplers and tools have tests of their own, beside those subjects.
"""

import inspect
import json
import re

import pytest
from helpers import ROOT, run_examples, write_json
from PIL import Image
from servers import FaultyServer

import wids

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with wids.ShardWriter("data/train-%03d.tar", maxcount=50, descriptor="train.json") as writer:
        for number in range(100):
            sample = {
                "__key__": f"{number:06}",
                "jpg": Image.new("RGB", (32, 32)),
                "cls": number % 10,
                "json": {"score": number / 10},
            }
            writer.write(sample | ({"txt": "a caption"} if number % 2 else {}))
    return tmp_path / "data"


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/reading.md",
        "docs/loader.md",
        "docs/joins.md",
        "docs/remote.md",
        "docs/api.md",
        "docs/tables.md",
    ],
)
def test_examples_run(page, data):
    if page in ("README.md", "docs/loader.md"):
        pytest.importorskip("torch")
    with FaultyServer(data.parent) as server:
        assert "wids" in run_examples(blocks(page, "python"), server)


def test_the_readme_trains_on_images_of_mixed_sizes_and_modes(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    kinds = [("jpg", "RGB"), ("jpeg", "L"), ("jpg", "CMYK"), ("png", "RGBA"), ("png", "P")]
    with wids.ShardWriter("data/train-%03d.tar", maxcount=30) as writer:
        for number, (extension, mode) in enumerate(kinds * 14):
            image = Image.new(mode, (20 + 9 * number, 500 - 7 * number))
            writer.write({"__key__": str(number), extension: image, "cls": number % 10})
    (example,) = blocks("README.md", "python")
    names = {}
    exec(example, names)
    assert names["images"].shape == (6, 3, 224, 224) and names["loss"].isfinite()
    assert {state["step"].item() for state in names["optimizer"].state.values()} == {4}


def test_the_example_descriptor_loads(data):
    (example,) = blocks("docs/formats.md", "json")
    ds = wids.ShardListDataset(write_json(data / "example.json", json.loads(example)))
    assert [source.share for source in ds.layout.components] == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_page_has_every_name_and_option():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    parameters = inspect.signature(wids.ShardListDataset.__init__).parameters.values()
    options = [each.name for each in parameters if each.kind != each.VAR_KEYWORD]
    assert [name for name in [*wids.__all__, *options[1:]] if name not in page] == []
    assert all(getattr(wids, name) for name in wids.__all__)
