"""Fuzz descriptors: a `WidsError`, or shards that a remote descriptor is allowed to name.

Run with `python fuzz/descriptor.py -max_total_time=600`. No file or host is ever opened.
"""

import json
import sys
from types import SimpleNamespace

import atheris

with atheris.instrument_imports(include=["wids"]):
    from wids import urls
    from wids.cache import answers
    from wids.catalog.catalog import Catalog
    from wids.errors import WidsError
    from wids.remote.credentials import Credentials

KEYS = ["shardlist", "datasets", "source_url", "base", "name", "weight", "wids_version", "key_dot"]
KEYS += ["url", "nsamples", "filesize", "md5sum", "index", "dataset"]
PIECES = ["pipe:", "file://", "http://", "s3://", "zip", "::", "/", "..", "~", "?", "#", "[", "@"]
PIECES += ["a.tar", "d.json", "1", "last", "\0", "\ud800", "0" * 32]


def draw(data, depth=0):
    kind = data.ConsumeIntInRange(0, 7 if depth < 5 else 4) if depth else 7
    count = data.ConsumeIntInRange(0, 4)
    if kind >= 6:
        return {data.PickValueInList(KEYS): draw(data, depth + 1) for _ in range(count)}
    if kind == 5:
        return [draw(data, depth + 1) for _ in range(count)]
    if kind >= 3:
        return "".join(data.PickValueInList(PIECES) for _ in range(count))
    others = [None, True, data.ConsumeFloat(), data.ConsumeInt(9), data.ConsumeUnicode(4)]
    return count if kind else data.PickValueInList(others)


def test_one_input(raw):
    data = atheris.FuzzedDataProvider(raw)

    def serve(store, url, most_bytes):
        assert not urls.is_local(url) and not url.startswith(urls.PIPE)
        return json.dumps(draw(data)).encode() if data.ConsumeBool() else data.ConsumeBytes(200)

    answers.read_whole = serve
    store = SimpleNamespace(local_path=lambda url: None, credentials=Credentials({}))
    try:
        catalog = Catalog("http://127.0.0.1/data/d.json", store)
        refs = list(catalog)
    except WidsError as error:
        assert str(error).isprintable()
        return
    assert refs == [catalog[number] for number in range(len(catalog))]
    for ref in refs:
        assert ref.label.isprintable() and (ref.nsamples or 0) >= 0
        for url in filter(None, (ref.url, ref.index)):
            assert urls.scheme(url) in ("http", "https", "s3", "gs") and not urls.is_chained(url)
    catalog.counts = catalog.counts.clip(0)
    assert all(0 <= (each.share or 0) <= 1 for each in catalog.layout().components)


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
