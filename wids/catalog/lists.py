"""Lists of names as people type them: a name a line, or joined by "::" as WebDataset has it."""

import os
import re

from wids import urls

_ARCHIVE_SCHEMES = ("zip", "tar", "libarchive", "dir")
"""In fsspec's chained URLs, such as "zip://a.tar::s3://b/c.zip", these name a file in another."""
_SEPARATOR = re.compile(r"::(?![0-9a-fA-F:.]*])")  # not within an IPv6 address
_PATTERN_ENDINGS = ("}", "*", "/", ".json")


def split_names(text: str, base: str = "") -> list[str]:
    """The names in `text`, without the white space around them. A path that exists stays whole."""
    is_plain = text.isprintable() and text == text.strip(" \"'") and "::" not in text
    if is_plain or _exists(text, base):
        return [text] if text else []
    text = text.removeprefix("\ufeff").strip()
    if text.startswith(urls.PIPE):  # a command may hold anything
        return re.split(rf"::(?={urls.PIPE})", text)
    if len(lines := re.split(r"[\r\n]+", text)) > 1:
        return [name for line in lines for name in split_names(line, base)]
    if re.fullmatch(r"\"[^\"]*\"|'[^']*'", text):  # as file managers copy a path
        return split_names(text[1:-1], base)
    names = [""]
    for piece in _SEPARATOR.split(text):
        names[-1] += piece
        if _is_whole_name(names[-1].strip(), base):
            names.append("")
        else:
            names[-1] += "::"
    names[-1] = names[-1].removesuffix("::")
    return [name.strip() for name in names if name.strip()]


def _is_whole_name(name: str, base: str) -> bool:
    if urls.scheme(name) in _ARCHIVE_SCHEMES:
        return False
    is_pattern = urls.without_query(name).lower().endswith(_PATTERN_ENDINGS)
    return is_pattern or urls.is_named_like_tar(name) or _exists(name, base)


def _exists(name: str, base: str) -> bool:
    path = urls.path_if_local(urls.join(base, name))
    return bool(name) and path is not None and os.path.lexists(path)
