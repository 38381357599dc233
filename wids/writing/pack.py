"""`pack`: a folder of files to shuffled shards."""

import logging
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from wids import urls
from wids.catalog.catalog import Name
from wids.errors import SampleError, printable
from wids.fields import PHOTO_FIELDS
from wids.index.grouping import find_key_ends
from wids.index.rules import Rules
from wids.progress import ProgressBar
from wids.tar.members import join_names
from wids.writing.pattern import SHARD_NUMBER
from wids.writing.writer import ShardWriter

logger = logging.getLogger("wids.commands")

LAYOUTS = ("auto", "classes", "names")
_IMAGE_EXTENSIONS = tuple(f".{field}" for field in PHOTO_FIELDS)


class _SampleFiles(NamedTuple):
    """Where a sample comes from."""

    key: str
    files: dict[str, str]
    """By field, each file's path within the folder."""
    label: int | None = None


def pack(
    folder: Name,
    output: Name,
    *,
    layout: str = "auto",
    seed: int | None = 0,
    key_dot: str = "first",
    maxcount: float = 100_000,
    maxsize: float = 3e9,
    descriptor: Name = "shardindex.json",
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> ShardWriter:
    """Copy the files under `folder` into shards, and return the closed `ShardWriter`.

    Args:
        output: A folder, or a pattern such as "out/train-%06d.tar". It may be a URL.
        layout: With "classes", each image is a sample, labelled by its top folder as in
            torchvision's ImageFolder. With "names", files that share a name up to the dot form one
            sample. "auto" chooses by looking at the files.
        seed: Decides how the samples are shuffled. None keeps them sorted by path.
        key_dot: Whether a key ends at the "first" or the "last" dot of a file's name.
        maxcount, maxsize, descriptor, overwrite, storage_options: As for `ShardWriter`.
    """
    if layout not in LAYOUTS:
        raise ValueError(f"layout must be one of {LAYOUTS}, not {layout!r}")
    root, pattern = Path(folder).expanduser(), os.fspath(output)
    name = pattern.rstrip("/").rpartition("/")[2]
    if not SHARD_NUMBER.search(name) and not name.endswith(".tar"):
        pattern = posixpath.join(pattern, "shard-%06d.tar")
    excluded: frozenset[str] = frozenset()
    if (path := urls.path_if_local(pattern)) is not None:
        _check_output(root, Path(path).parent)
        excluded = frozenset({os.path.realpath(Path(path).parent)})
    paths = sorted(_walk(str(root), "", excluded))
    metadata: dict[str, object] = {"name": root.resolve().name}
    if layout == "classes" or (layout == "auto" and _is_image_folder(paths)):
        if key_dot != "first":
            raise ValueError("--key-dot (key_dot=) is for files grouped by name: --layout names.")
        classes = metadata["classes"] = sorted(
            entry.name for entry in _entries(str(root), excluded) if entry.is_dir()
        )
        sources = list(_by_class(paths, classes))
        logger.info("Each folder is a class: %d in all.", len(classes))
    else:
        sources = _by_name(paths, Rules(key_dot=key_dot).key_dot)
    _check_coverage(root, paths, sources)
    if seed is not None:
        # Not `random`, whose orders may change with the version of Python.
        salt = b"%d " % seed
        sources.sort(key=lambda source: xxh3_64_intdigest(salt + os.fsencode(source.key)))

    with (
        ShardWriter(
            pattern,
            maxcount=maxcount,
            maxsize=maxsize,
            descriptor=descriptor,
            metadata=metadata,
            overwrite=overwrite,
            storage_options=storage_options,
        ) as writer,
        ProgressBar("Packing", len(sources), "sample") as bar,
    ):
        for key, files, label in sources:
            sample = {field: (root / path).read_bytes() for field, path in files.items()}
            writer.write({"__key__": key, **sample, **({} if label is None else {".cls": label})})
            bar.update()
    return writer


def _check_output(root: Path, output: Path) -> None:
    if root.resolve() == output.resolve():
        raise ValueError(
            f"{printable(str(root))} would hold its own shards. Choose another output."
        )
    if root.resolve() in output.resolve().parents and any(
        _is_image(path.name) for path in output.rglob("*")
    ):
        raise ValueError(
            f"{printable(str(output))} holds images, which would be left out. "
            "Choose another output."
        )


def _entries(folder: str, excluded: frozenset[str]) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [
            entry
            for entry in entries
            if not (entry.name.startswith(".") or entry.name in ("__MACOSX", "__meta__"))
            and not (entry.is_dir() and os.path.realpath(entry) in excluded)
        ]


def _walk(folder: str, prefix: str, excluded: frozenset[str]) -> Iterator[str]:
    """The visible files' relative paths. Follows symlinks, except back to a folder above."""
    excluded |= {os.path.realpath(folder)}
    for entry in _entries(folder, excluded):
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", excluded)
        elif entry.is_file():
            yield prefix + entry.name
        else:
            raise SampleError(
                f"{printable(entry.path)} is a broken link or a special file. Mend or remove it."
            )


def _is_image(path: str) -> bool:
    return path.lower().endswith(_IMAGE_EXTENSIONS)


def _is_image_folder(paths: list[str]) -> bool:
    """Whether these are mostly images, all in folders, and none has a file that goes with it."""
    images = [path for path in paths if _is_image(path)]
    stems = {posixpath.splitext(path)[0] for path in images}

    def goes_with_an_image(path: str) -> bool:
        """As "a.txt" and "a.seg.png" go with "a.jpg"."""
        stem = posixpath.splitext(path)[0]
        return (stem in stems and not _is_image(path)) or (
            (shorter := re.sub(r"\.[^/]*$", "", stem)) != stem and shorter in stems
        )

    if 2 * len(images) <= len(paths):
        return False
    odd = [path for path in images if "/" not in path] + list(filter(goes_with_an_image, paths))
    if 0 < 10 * len(odd) < len(images) and len({path.partition("/")[0] for path in images}) > 1:
        raise SampleError(
            f"The folder looks like CLASS/IMAGE, except for {len(odd)} such as {odd[0]!r}. Say "
            "which it is: --layout classes gives labels, and --layout names groups by name."
        )
    return not odd


def _by_class(paths: list[str], classes: list[str]) -> Iterator[_SampleFiles]:
    labels = {name: label for label, name in enumerate(classes)}
    taken: set[str] = set()
    for path in paths:
        if "/" in path and _is_image(path):
            stem, extension = posixpath.splitext(path)
            field = extension.lower().replace(".jpeg", ".jpg")
            yield _SampleFiles(
                _free_key(stem, taken), {field: path}, labels[path.partition("/")[0]]
            )


def _by_name(paths: list[str], key_dot: str) -> list[_SampleFiles]:
    names = join_names([os.fsencode(path) for path in paths])
    files: defaultdict[str, dict[str, str]] = defaultdict(dict)
    start = 0
    for path, dot in zip(paths, find_key_ends(names, key_dot).tolist(), strict=True):
        if dot >= 0:
            stem = os.fsdecode(names[start:dot])
            files[stem][path[len(stem) :]] = path
        start = names.index(b"\0", start) + 1
    taken: set[str] = set()
    return [_SampleFiles(_free_key(stem, taken), fields) for stem, fields in files.items()]


def _free_key(stem: str, taken: set[str]) -> str:
    """A key that every reader will see whole, and that no other sample has."""
    folder, slash, name = stem.rpartition("/")
    key = folder + slash + name.replace(".", "_")
    while key in taken:
        key += "_"
    taken.add(key)
    return key


def _check_coverage(root: Path, paths: list[str], sources: list[_SampleFiles]) -> None:
    if not sources:
        raise SampleError(
            f"{printable(str(root))} holds no sample. Expected CLASS/IMAGE or KEY.FIELD files."
        )
    packed = {path for source in sources for path in source.files.values()}
    if left_out := [path for path in paths if path not in packed]:
        shown = ", ".join(map(repr, left_out[:5]))
        logger.warning("Files that belong to no sample are left out (%d): %s", len(left_out), shown)
