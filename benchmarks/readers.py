"""Every library behind one face, each at its best settings, and ours at its defaults.

A reader has `one(i)`, `batch(indices)` and `fields(sample)`, which gives {field: bytes}.
`convert` writes whatever the library needs beside the tars.
"""

import json
import mmap
import os
import tarfile


def entries_of(folder):
    return json.loads((folder / "list.json").read_text())


def library_of(name):
    """A name such as "bagz, 2 threads" is one setting of a library."""
    return name.partition(",")[0]


def _members(path):
    with tarfile.open(path) as tar:
        return [(m.name, m.offset_data, m.size) for m in tar]


def _samples(folder):
    import wids

    for sample in wids.ShardListDataset(entries_of(folder), transformations=None):
        yield {name[1:]: value.read() for name, value in sample.items() if name[0] == "."}


def _field_names(folder):
    with tarfile.open(entries_of(folder)[0]["url"]) as tar:
        names = [tar.next().name.split(".") for _ in range(8)]
    return [field for key, field in names if key == names[0][0]]


class Reader:
    @staticmethod
    def convert(folder, target):
        pass

    def batch(self, indices):
        one = self.one
        return [one(index) for index in indices]

    def fields(self, sample):
        return sample


class Ours(Reader):
    def __init__(self, folder, target, descriptor=False, **options):
        import wids

        shards = target / "d.json" if descriptor else entries_of(folder)
        if descriptor and not shards.exists():
            wids.create_descriptor(entries_of(folder), shards)
        if options.get("transformations") == "rgb8":
            options["transformations"] = wids.decode("rgb8")
        self.ds = wids.ShardListDataset(shards, **options)
        self.one, self.batch = self.ds.__getitem__, self.ds.__getitems__

    def columns(self, indices):
        return self.ds.batch(indices)

    def labels(self, indices):
        return self.ds.column("cls", indices)

    def fields(self, sample):
        return {name[1:]: value.read() for name, value in sample.items() if name[0] == "."}


class Release(Ours):
    def columns(self, indices):
        from torch.utils.data import default_collate

        return default_collate(self.batch(indices))


class OldWids(Ours):
    def __init__(self, folder, target, **options):
        import wids

        entries = entries_of(folder)
        for entry in entries:
            entry["dataset"] = "dataset"  # or else default collation fails
        self.ds = wids.ShardListDataset(
            entries, lru_size=len(entries) + 1, localname=str, **options
        )
        self.one = self.ds.__getitem__


class BareCopy(Reader):
    """Slices of a map at offsets that are already known: the floor for any reader that copies."""

    def __init__(self, folder, target):
        self._spans = []
        for entry in entries_of(folder):
            with open(entry["url"], "rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            by_key = {}
            for name, start, size in _members(entry["url"]):
                key, field = name.split(".")
                by_key.setdefault(key, []).append((field, data, start, start + size))
            self._spans += by_key.values()

    def one(self, index):
        return {field: data[start:end] for field, data, start, end in self._spans[index]}


class Itar(Reader):
    @staticmethod
    def convert(folder, target):
        import itar

        shards = [entry["url"] for entry in entries_of(folder)]
        itar.index.create(target / "index.itar", shards, progress_bar=False)

    def __init__(self, folder, target):
        import itar

        self._tar = itar.open(target / "index.itar", [entry["url"] for entry in entries_of(folder)])
        self._names = _field_names(folder)

    def one(self, index):
        tar = self._tar
        return {field: tar[f"{index:09}.{field}"].read() for field in self._names}


class Webshart(Reader):
    @staticmethod
    def convert(folder, target):
        import webshart

        for entry in entries_of(folder):
            os.link(entry["url"], target / os.path.basename(entry["url"]))
        webshart.MetadataExtractor().extract_metadata(str(target), str(target))

    def __init__(self, folder, target):
        import webshart

        dataset, entries = webshart.discover_dataset(str(target)), entries_of(folder)
        self._shards = [dataset.open_shard(number) for number in range(len(entries))]
        self._per_shard, self._names = entries[0]["nsamples"], _field_names(folder)

    def one(self, index):
        number, row = divmod(index, self._per_shard)
        read, first = self._shards[number].read_file, row * len(self._names)
        return {field: read(at) for at, field in enumerate(self._names, first)}


class Bagz(Reader):
    @staticmethod
    def convert(folder, target):
        import bagz
        import msgpack

        with bagz.Writer(str(target / "data.bag")) as writer:
            for sample in _samples(folder):
                writer.write(msgpack.packb(sample))

    def __init__(self, folder, target, threads=1):
        import bagz
        import msgpack

        options = bagz.Reader.Options(
            limits_storage=bagz.LimitsStorage.IN_MEMORY, max_parallelism=threads
        )
        self._reader, self._unpack = bagz.Reader(str(target / "data.bag"), options), msgpack.unpackb

    def one(self, index):
        return self._unpack(self._reader[index])

    def batch(self, indices):
        return list(map(self._unpack, self._reader.read_indices(indices)))

    columns = batch


class ArrayRecord(Reader):
    @staticmethod
    def convert(folder, target):
        import msgpack
        from array_record.python.array_record_module import ArrayRecordWriter

        writer = ArrayRecordWriter(str(target / "data"), "group_size:1,uncompressed")
        for sample in _samples(folder):
            writer.write(msgpack.packb(sample))
        writer.close()

    def __init__(self, folder, target):
        import msgpack
        from array_record.python.array_record_module import ArrayRecordReader

        options = "readahead_buffer_size:0,max_parallelism:0"
        self._reader = ArrayRecordReader(str(target / "data"), options)
        self._unpack = msgpack.unpackb

    def one(self, index):
        return self._unpack(self._reader.read([index])[0])

    def batch(self, indices):
        return list(map(self._unpack, self._reader.read(indices)))


class Granular(Reader):
    @staticmethod
    def convert(folder, target):
        import granular

        spec = dict.fromkeys(_field_names(folder), "bytes")
        with granular.DatasetWriter(target, spec, None) as writer:
            for sample in _samples(folder):
                writer.append(sample, flush=False)

    def __init__(self, folder, target, fields=None):
        import granular

        reader = granular.DatasetReader(target, None, cache_keys=tuple(_field_names(folder)))
        self.one = reader.__getitem__
        if fields:
            self.one = lambda index: reader[index, (fields,)]
        self.labels = lambda indices: [int(reader[index, ("cls",)]["cls"]) for index in indices]


class Litdata(Reader):
    @staticmethod
    def convert(folder, target):
        from litdata.streaming import Cache

        cache = Cache(str(target), chunk_bytes="64MB")
        for index, sample in enumerate(_samples(folder)):
            cache[index] = sample
        cache.done()
        cache.merge()

    def __init__(self, folder, target):
        import litdata

        self.one = litdata.StreamingDataset(str(target), batch_decode=0).__getitem__


OURS, RELEASE, OLD = "wids", "wids 1.0.0", "wids 0.1.11"
READERS = {
    OURS: Ours,
    RELEASE: Release,
    OLD: OldWids,
    "bare copy": BareCopy,
    "itar": Itar,
    "webshart": Webshart,
    "bagz": Bagz,
    "array-record": ArrayRecord,
    "granular": Granular,
    "litdata": Litdata,
}
