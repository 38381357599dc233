import os
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import write_tar
from PIL import Image
from servers import FaultyServer
from tools.making import image_bytes, program, wav_bytes

import wids
from wids import ShardListDataset

HOSTILE = '"><script>document.title="ran"</script><img src=x onerror=alert(1)>&amp;'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.keys = re.findall("<b>(.*?)</b>", text)
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def read(path="preview.html"):
    return Page(Path(path).read_text("utf-8"))


@pytest.fixture
def media():
    sample = {
        "__key__": "<i>it\udc92s",
        "png": image_bytes("#00ff00", "PNG", (1200, 900)),
        "wav": wav_bytes(),
        "txt": HOSTILE,
        "json.gz": {"<b>": "猫"},
        "npy": np.zeros((2, 3), np.int8),
        "<u>.html": HOSTILE,
        "jpg": b"broken",
    }
    with wids.ShardWriter("%d.tar", metadata={"name": HOSTILE, "info": HOSTILE}) as writer:
        writer.write(sample)
    wids.preview(writer.descriptor, "preview.html")
    return writer.descriptor


def test_data_stays_text_and_the_page_needs_no_other_file(media):
    for page in (read(), Page(ShardListDataset(media)._repr_html_())):
        assert not page.tags & {"script", "i", "u"}
        assert [source.split(";")[0] for source in page.sources] == [
            "data:image/jpeg",
            "data:audio/wav",
        ]
        shown = [HOSTILE, r"<i>it\udc92s", '"<b>": "猫"', "int8 (2, 3)", "Cannot be decoded"]
        assert [words for words in shown if words not in page.text] == []


def test_chromium_draws_it(media, here):
    command = [
        program("chromium", "chromium-browser", "google-chrome"),
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={here / 'profile'}",
        f"--screenshot={here / 'shot.png'}",
        "--window-size=1000,900",
        (here / "preview.html").as_uri(),
    ]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    pixels = np.asarray(Image.open("shot.png").convert("RGB")).astype(int)
    assert (abs(pixels - (0, 255, 0)).max(axis=2) < 8).sum() > 20_000


def test_first_random_or_by_key(described, widsindex):
    def keys(*flags):
        assert widsindex("preview", described, *flags) == (0, "preview.html\n", "")
        return [int(key[1:]) for key in read().keys]

    assert keys() == list(range(9))
    assert keys("-n", 2) == [0, 1]
    assert keys("-k", "s000007", "-k", "s000002") == [7, 2]
    assert keys("--seed", 1) == keys("--seed", 1) != keys("--seed", 2)
    assert len({tuple(keys("--random")) for _ in range(4)}) > 1
    assert "9 samples, 72 bytes" in read().text


def test_force(described, widsindex):
    Path("mine.html").write_text("<!doctype html>mine")
    assert widsindex("preview", described, "-o", "mine.html").status == 1
    assert widsindex("preview", described, "-o", "mine.html", "-f").status == 0


def test_a_notebook_shows_stored_samples_whatever_the_transforms(described):
    dataset = ShardListDataset(described, transformations=["PIL", wids.to_tuple("cls")])
    assert len(Page(dataset._repr_html_()).keys) == 8
    assert Page(dataset.select([8, 1])._repr_html_()).keys == ["s000008", "s000001"]
    assert Page(dataset.select([])._repr_html_()).keys == []
    wids.preview(dataset, "preview.html", keys="s000003")
    assert (read().keys, dataset[3]) == (["s000003"], (3,))


def test_a_notebook_starts_no_download_and_raises_nothing(described):
    with FaultyServer("data") as server:
        assert len(Page(ShardListDataset(f"{server.url}/i.json")._repr_html_()).keys) == 8
        assert "downloaded" in ShardListDataset([(f"{server.url}/shard-000.tar", 3)])._repr_html_()
        assert server.downloads() == []
    assert "gone.tar cannot be opened" in ShardListDataset([("gone.tar", 3)])._repr_html_()


def test_the_page_holds_no_secret(here):
    write_tar("a.tar", [("a.txt", b"a")])
    with FaultyServer(here) as server:
        wids.preview(server.url.replace("//", "//me:hunter2@") + "/a.tar?s=hunter2", "preview.html")
    assert read().keys == ["a"]
    assert "hunter2" not in Path("preview.html").read_text()
