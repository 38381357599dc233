"""The arguments and options that several commands share."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def as_shards(sources: Sequence[str]) -> Any:
    """What the names on a command line mean to `ShardListDataset`. "-" reads them from stdin."""
    names = [name for source in sources for name in (_read_names() if source == "-" else [source])]
    return names[0] if len(names) == 1 else names


def _read_names() -> list[str]:
    data = sys.stdin.buffer.read()
    if b"\0" in data:
        raise ValueError(
            f"Standard input is not a list of names, one a line: it begins {data[:24]!r}. "
            "Save it as UTF-8, or for `find`, leave out -print0."
        )
    return [os.fsdecode(line) for line in data.splitlines() if line.strip()]


def _parse_storage_options(
    context: click.Context, option: click.Parameter, text: str | None
) -> Any:
    try:
        value = json.loads(text or "{}")
    except json.JSONDecodeError:
        value = None
    if not isinstance(value, dict):
        # The text may hold a secret, so it is not shown.
        raise click.BadParameter("""expected a JSON object, such as '{"anon": true}'.""")
    return value


def parse_size(text: str) -> int:
    from wids.cache.directory import as_bytes

    try:
        return as_bytes(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is no size. Give one such as 500MB.") from None


def _combined(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set, so that the functions' own defaults apply to the rest."""
    return {name: value for name, value in options.items() if value is not None}


sources = click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
cache_dir = click.option("--cache-dir", metavar="DIR", help="The cache's folder [env: WIDS_CACHE].")
force = click.option("-f", "--force", "overwrite", is_flag=True, help="Replace what is there.")
skip_bad = click.option(
    "--skip-bad", "bad_shards", flag_value="skip", help="Leave out missing, empty and cut shards."
)
key_dot = click.option(
    "--key-dot",
    type=click.Choice(["first", "last"]),
    help="The dot in a file name that ends its key [default: first].",
)
base = click.option("-b", "--base", metavar="URL", help="Look for relative shard names here.")
storage_options = click.option(
    "--storage-options",
    metavar="JSON",
    callback=_parse_storage_options,
    help="Options for fsspec, such as credentials.",
)
published_table = click.option(
    "--table", metavar="COLUMNS", help='Publish columns, such as "json:score jpg@width", or none.'
)
reading = _combined(
    click.option(
        "--duplicates",
        type=click.Choice(["error", "first", "last", "split"]),
        help="What a name that repeats in a shard means [default: error].",
    ),
    key_dot,
    storage_options,
    cache_dir,
)
whole_pass = _combined(
    click.option("--md5/--no-md5", default=True, help="Without checksums, only headers are read."),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(min=1),
        help="Processes [default: one a core, up to 32].",
    ),
)
