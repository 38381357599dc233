"""What a shard's name means: a path, a URL or a command; and how to show it without secrets."""

import os
import posixpath
import re
import shlex
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from wids.errors import printable

PIPE = "pipe:"
HTTP_SCHEMES = ("http", "https")
AZURE_SCHEMES = ("az", "abfs", "abfss")

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)(?:::[a-zA-Z0-9+.-]+)*://")
_ROOT = re.compile(r"[^/]*//[^/?#]*")
_OBJECT_VERSION = re.compile(r"\?(versionId|versionid|generation)=[^/]*$")
_HUB_FILE = re.compile(r"https?://[^/]+/(?:datasets/|spaces/)?[^/?]+/[^/?]+/resolve/([^/?]+)/")
_HUB_PATH = re.compile(
    r"hf://(?!buckets/)(?:(dataset|space|model)s/)?([^/@]+/[^/@]+)"
    r"(?:@(refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(.*))?",
    re.DOTALL,
)
_INDEX_NAMED_BY_HASH = re.compile(r"\.[0-9a-f]{16}\.idx$")
_AZURE_CONTAINER = re.compile(rf"({'|'.join(AZURE_SCHEMES)})://[a-z0-9$-]+@", re.IGNORECASE)
_TAR_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?|pzstd))?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)


def scheme(url: str) -> str:
    """The URL's protocol in lower case; "file" for a path."""
    if url.startswith(PIPE):
        return "pipe"
    return match[1].lower() if (match := _SCHEME.match(url)) else "file"


def is_local(url: str) -> bool:
    return scheme(url) == "file"


def is_chained(url: str) -> bool:
    """Whether fsspec would read `url` as one file system stacked on another."""
    if "::" not in url or scheme(url) in ("file", "pipe"):
        return False
    return scheme(url) not in HTTP_SCHEMES or "::" in url.partition("/")[0]


def local_path(url: str) -> str:
    """The path that a local name means."""
    if not url.lower().startswith("file://"):
        return os.path.expanduser(url)
    path = unquote(url[len("file://") :].removeprefix("localhost"), errors="surrogateescape")
    return path[1:] if re.match(r"/[a-zA-Z]:", path) else path


def path_if_local(url: str) -> str | None:
    return local_path(url) if is_local(url) else None


def root(url: str) -> str:
    """A remote URL up to its path."""
    return match[0] if (match := _ROOT.match(url)) else url


def host(url: str) -> str:
    """The scheme, host and port of a remote URL."""
    return re.sub(r"//.*@", "//", root(url)).lower()


def without_query(url: str) -> str:
    """On an object store, "?" is part of the name or a wildcard, unless it asks for a version."""
    if scheme(url) in HTTP_SCHEMES:
        return url.partition("?")[0]
    return url if scheme(url) in ("file", "pipe") else _OBJECT_VERSION.sub("", url)


def without_password(url: str) -> str:
    """`url` with nothing before its host, except for Azure's container."""
    if is_local(url) or _AZURE_CONTAINER.match(url):
        return url
    return re.sub(r"^([^/]*//)[^/?#]*@", r"\1", url)


class HubPath(NamedTuple):
    """The parts of `hf://datasets/org/name@revision/path`."""

    kind: str
    repository: str
    revision: str
    path: str


def hub_path(url: str) -> HubPath | None:
    """What an `hf://` URL names in a repository of the Hugging Face Hub."""
    if is_chained(url) or not (match := _HUB_PATH.fullmatch(url)):
        return None
    return HubPath(match[1] or "model", match[2], unquote(match[3] or "main"), match[4] or "")


def is_hub_file(url: str) -> bool:
    """Whether `url` has the form of the Hub's https links, which its mirrors share."""
    return bool(_HUB_FILE.match(url))


def named_by_command(url: str) -> str:
    """The first URL among a `pipe:` command's words, or ""."""
    return match[0] if (match := re.search(r"\b[a-z][a-z0-9]*://[^\s'\"]+", url)) else ""


def is_named_by_hash(url: str) -> bool:
    """Whether this is a published index or table, whose name holds a hash of its content."""
    return bool(_INDEX_NAMED_BY_HASH.search(without_query(url)))


def is_immutable(url: str) -> bool:
    """Whether the content can never change: a Hub commit, an object version, a hashed index."""
    if is_named_by_hash(url):
        return True
    in_hub, link = hub_path(url), _HUB_FILE.match(url)
    if re.fullmatch("[0-9a-f]{40}", in_hub.revision if in_hub else link[1] if link else ""):
        return True
    # On S3, the version "null" is whichever was written last while versioning was off.
    names_version = scheme(url) not in HTTP_SCHEMES and without_query(url) != url
    return names_version and not url.endswith("=null")


def file_name(url: str) -> str:
    if is_local(url):
        return os.path.basename(local_path(url))
    if scheme(url) in HTTP_SCHEMES:
        return unquote(posixpath.basename(urlsplit(url).path))
    return posixpath.basename(redact(url))


def is_named_like_tar(url: str) -> bool:
    return bool(_TAR_NAME.search(without_query(url)))


def shard_stem(url: str) -> str:
    """A shard's file name without ".tar" or ".tar.gz"."""
    return _TAR_NAME.sub("", file_name(url))


def absolute(url: str) -> str:
    """The same place, under a name that survives a change of working directory."""
    return join(os.getcwd(), local_path(url)) if url and is_local(url) else url


def parent(url: str) -> str:
    if is_local(url):
        return os.path.dirname(absolute(url))
    start = root(url)
    return start + posixpath.dirname(without_query(url)[len(start) :])


def join(base: str, url: str) -> str:
    """Resolve `url` against the folder `base`. Under a remote base, "/x" stays on that host."""
    if not base or not is_local(url) or url.lower().startswith("file://"):
        return url
    if is_local(base):
        folder, name = os.path.split(os.path.join(local_path(base), url))
        # Through a symlink, ".." is not what normpath takes it for.
        folder = os.path.realpath(folder) if ".." in folder else folder
        return os.path.normpath(os.path.join(folder, name))
    start = root(base)
    path, mark, query = url, "", ""
    if scheme(base) in HTTP_SCHEMES:
        path, mark, query = url.replace("#", "%23").partition("?")
    folder = without_query(base)[len(start) :] or "/"
    return start + "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/") + mark + query


def redact(url: str) -> str:
    """A name fit for messages: no password, signature, command argument or control character."""
    if is_local(url):
        return printable(url)
    if _AZURE_CONTAINER.match(url):
        return printable(url.partition("?")[0])
    if not url.startswith(PIPE):
        # A colon that no port follows opens a password, which may hold slashes.
        bare = re.sub(r"(?<=://)(?:[^/:@\[]*:(?!\d*(?:/|$)).*|[^/]*)@", "", url)
        return printable(bare.partition("?")[0])
    try:
        words = shlex.split(url[len(PIPE) :])
    except ValueError:
        words = []
    program = next((word for word in words if "=" not in word), "")
    shards = [
        redact(word)
        for word in words
        if is_named_like_tar(word) and not re.search(rf"\s|{PIPE}", word)
    ]
    return printable(" ".join([PIPE + program, "...", *shards]))


def scrub(text: str) -> str:
    """Remove passwords and signatures from the URLs in another program's message."""
    return printable(re.sub(r"(?<=://)[^/\s]*@|\?[^\s'\"]+", "", text.strip()))
