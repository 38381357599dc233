"""`ds.open`, `lazy=` and `--cat` on remote shards whose offsets come from a hint."""

import pytest
from side_files import write_hollow_tar, write_side_file

from wids import ShardError, ShardListDataset, cli


def write(folder, order, size):
    sizes = [(f"{n:04}.bin", size if n in (30, 31) else 10) for n in order]
    return write_hollow_tar(folder / "a.tar", sizes)


@pytest.fixture(params=[10, 3_000_000], ids=["small", "large"])
def url(server, folder, request):
    """Samples 30 and 31 have changed places since the hint was written."""
    write_side_file(write(folder, range(1100), request.param), "hfutils")
    write(folder, [*range(30), 31, 30, *range(32, 1100)], request.param)
    return f"{server.url}/a.tar"


@pytest.mark.parametrize("which, key", [(30, "0031"), ("0030", "0030")])
def test_open_gives_the_true_member(url, which, key):
    file = ShardListDataset(url).open(which, "bin")
    assert (file.key, file.read(8)) == (key, f"{key}.bin".encode())


def test_open_by_range_names_the_hint(url, server):
    with pytest.raises(ShardError, match="index that another tool left"):
        ShardListDataset(url, remote="range").open(30, "bin")
    assert not server.downloads()


@pytest.mark.parametrize("remote", ["auto", "range"])
def test_a_lazy_file_under_a_stale_key_names_the_hint(url, remote, caplog):
    sample = ShardListDataset(url, lazy="bin", transformations=None, remote=remote)[30]
    with pytest.raises(ShardError) as raised:
        sample[".bin"].read(8)
    assert "index that another tool left" in f"{raised.value} {caplog.text}"


def test_cat_fetches_only_its_field(server, folder, capsysbinary):
    write_hollow_tar(folder / "a.tar", [("a.mp4", 20_000_000), ("a.txt", 5)])
    assert cli.run(["sample", f"{server.url}/a.tar", "--cat", "txt"]) == 0
    assert capsysbinary.readouterr().out == b"a.txt"
    assert sum(request.sent for request in server.log) < 100_000
