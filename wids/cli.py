"""The `widsindex` command. Each subcommand imports its function late, to keep `--help` quick."""

import gc
import io
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from typing import TYPE_CHECKING, Any

import click

import wids
from wids import cli_options, urls
from wids.cli_options import as_shards, given
from wids.errors import WidsError, printable

if TYPE_CHECKING:
    from wids.rows.shards import ShardRows

_BAD_DATA, _INTERRUPTED = 1, 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(wids.__version__, message="wids %(version)s")
def widsindex() -> None:
    """Make, check and look at datasets of WebDataset tar shards.

    A SOURCE is a descriptor, a shard, a folder, a glob or a brace pattern, local or remote.
    "-" reads names from standard input, one a line.
    """


@widsindex.command()
@cli_options.sources
@click.option("-o", "--output", default="shardindex.json", show_default=True, help="Path or URL.")
@click.option("-n", "--name", help="The dataset's name [default: from the first shard's].")
@click.option("-i", "--info", help="A description, or a file that holds one.")
@click.option("-b", "--base", metavar="URL", help="Where readers will find the shards.")
@cli_options.skip_bad
@cli_options.published_table
@cli_options.force
@cli_options.whole_pass
@cli_options.reading
def create(sources: Sequence[str], info: str | None, jobs: int | None, **options: Any) -> None:
    """Write a descriptor and indexes for shards."""
    from wids.parallel import worker_processes
    from wids.writing.publish import listed_entries

    if info and os.path.isfile(info):
        with open(info, encoding="utf-8-sig") as file:
            info = file.read()
    with worker_processes(jobs) as executor:
        spec = wids.create_descriptor(
            as_shards(sources), info=info, executor=executor, **given(options)
        )
    counts = [entry["nsamples"] for entry in listed_entries(spec)]
    _print_written(options["output"], len(counts), sum(counts))


@widsindex.command()
@click.argument("path", metavar="DESCRIPTOR")
@click.option("--recount", is_flag=True, help="Repair counts, sizes, checksums and indexes.")
@click.option("-n", "--name", help="Set the name.")
@click.option("-i", "--info", help="Set the description.")
@click.option(
    "-k/-K", "--keep/--nokeep", default=None, help="Keep downloads from eviction, or not."
)
@click.option("-b", "--base", metavar="URL", help="Set where readers will find the shards.")
@click.option("-B", "--rebase", is_flag=True, help="Move the shards' common folder into the base.")
@click.option("-d", "--dir", "directory", metavar="URL", help="Set the folder in each shard's URL.")
@click.option("-D", "--nodir", is_flag=True, help="Remove the folder from each shard's URL.")
@cli_options.published_table
@cli_options.whole_pass
@cli_options.reading
def update(nodir: bool, jobs: int | None, **options: Any) -> None:
    """Edit or repair a descriptor."""
    from wids.parallel import worker_processes

    if nodir and options["directory"]:
        raise click.UsageError("--dir and --nodir contradict each other.")
    if not options["md5"] and not options["recount"]:
        raise click.UsageError("--no-md5 goes with --recount.")
    if nodir:
        options["directory"] = ""
    with worker_processes(jobs) as executor:
        wids.update_descriptor(executor=executor, **options)


@widsindex.command()
@cli_options.sources
@click.option("-t", "--table", is_flag=True, help="One tab-separated row for each SOURCE.")
@click.option("--all", "every_shard", is_flag=True, help="Count every shard, and estimate nothing.")
@cli_options.skip_bad
@cli_options.base
@cli_options.reading
def info(sources: Sequence[str], table: bool, every_shard: bool, **options: Any) -> None:
    """Show a dataset's size and fields."""
    from wids.display import terminal

    if table and every_shard:
        raise click.UsageError("--table shows no fields, so it cannot go with --all.")
    extent = {"max_shards": 0 if table else None} if table or every_shard else {}
    # Shards that a shell's glob has listed are one dataset.
    is_one = not table and all(map(urls.is_named_like_tar, sources))
    errors = []
    if table:
        print(terminal.TABLE_HEADER)
    for number, names in enumerate([sources] if is_one else [[each] for each in sources]):
        summary = wids.summarize(as_shards(names), **extent, **given(options))
        print(
            terminal.table_row(names[0], summary) if table else "\n" * bool(number) + str(summary)
        )
        errors += [summary.error] if summary.error else []
    if errors:
        raise WidsError("\n".join(errors))


@widsindex.command(context_settings={"ignore_unknown_options": True})  # for an index such as -1
@click.argument("source")
@click.argument("which", metavar="[INDEX|KEY]", default="0")
@click.option("-k", "--key", "is_key", is_flag=True, help="Take a plain number for a key.")
@click.option("-r", "--raw", is_flag=True, help="Show bytes, not decoded values.")
@click.option("-p", "--python", is_flag=True, help="Print the raw sample whole, as a dict literal.")
@click.option("-c", "--cat", metavar="FIELD", help="Write one field's bytes to standard output.")
@click.option("-w", "--width", type=click.IntRange(min=1), default=250, help="Cut lines to this.")
@cli_options.skip_bad
@cli_options.base
@cli_options.reading
def sample(
    source: str,
    which: str,
    is_key: bool,
    raw: bool,
    python: bool,
    cat: str | None,
    width: int,
    **options: Any,
) -> None:
    """Show one sample. A number with no leading zero is an index, and anything else a key."""
    from wids.display import terminal
    from wids.reading.reader import Reader
    from wids.rows.keys import index_of
    from wids.rows.numbering import as_index
    from wids.rows.shards import open_rows

    if not is_key and re.match(r"-\D", which):
        raise click.NoSuchOption(which)
    rows = open_rows(as_shards([source]), **given(options))
    is_index = not is_key and re.fullmatch(r"0|-?[1-9][0-9]*", which)
    try:
        index = as_index(int(which), len(rows)) if is_index else index_of(rows, which)
    except IndexError as error:
        raise WidsError(f"{str(error).rstrip('.')}. If {which} is a key, add --key.") from None
    if cat:
        terminal.write_bytes(_field_bytes(rows, index, cat))
        return
    transforms: list[Any] = [] if raw or python else [wids.decode("PIL")]
    found = Reader(rows, transforms, "raise", rows.substitutes).sample(index)
    if python:
        print(terminal.plain_sample(found))
    else:
        print(*terminal.sample_lines(terminal.plain_sample(found), width), sep="\n")


@widsindex.command()
@cli_options.sources
@click.option("-c", "--columns", required=True, help='Such as "__key__ json:score jpg@width".')
@click.option("-o", "--output", default="table.parquet", show_default=True, help="Or NAME.csv.")
@click.option("--plain", is_flag=True, help="CSV for programs: text is not guarded.")
@cli_options.force
@cli_options.skip_bad
@cli_options.base
@cli_options.reading
def table(
    sources: Sequence[str], columns: str, output: str, plain: bool, overwrite: bool, **options: Any
) -> None:
    """Write columns of all samples as Parquet or CSV."""
    from wids.rows.shards import open_rows
    from wids.tables.saving import save_csv, save_parquet
    from wids.tables.table import table_of
    from wids.writing.publish import output_path

    extension, path = os.path.splitext(output)[1].lower(), output_path(output)
    if extension not in (".parquet", ".csv") or (plain and extension != ".csv"):
        raise click.UsageError("--output must end in .parquet or .csv, and with --plain in .csv.")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{output} exists. Choose another output, or replace it with --force."
        )
    found = table_of(open_rows(as_shards(sources), **given(options)), columns)
    if extension == ".csv":
        save_csv(found, path, plain=plain)
    else:
        save_parquet(found, path)
    print(f"{printable(output)}: rows {len(found):,}, columns {found.num_columns}")


@widsindex.command()
@cli_options.sources
@click.option("--decode", is_flag=True, help="Also decode every sample.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@cli_options.whole_pass
@cli_options.base
@cli_options.reading
def verify(sources: Sequence[str], as_json: bool, jobs: int | None, **options: Any) -> int:
    """Find every fault. Exits with 1 if one would break reading."""
    from wids.parallel import worker_processes

    with worker_processes(jobs) as executor:
        report = wids.verify(as_shards(sources), executor=executor, **given(options))
    print(json.dumps(report.as_dict(), indent=2) if as_json else report)
    return 0 if report.ok else _BAD_DATA


@widsindex.command()
@cli_options.sources
@click.option("-o", "--output", default="preview.html", show_default=True, help="The page.")
@click.option("-n", "--count", type=click.IntRange(min=0), help="Samples to show [default: 24].")
@click.option("--random", is_flag=True, help="Choose them at random, not from the start.")
@click.option("--seed", type=int, help="Choose them at random, the same each time.")
@click.option("-k", "--key", "keys", multiple=True, help="Show this sample. May be repeated.")
@cli_options.force
@cli_options.skip_bad
@cli_options.base
@cli_options.reading
def preview(sources: Sequence[str], random: bool, seed: int | None, **options: Any) -> None:
    """Write one HTML page with a summary and a grid of samples."""
    if options["keys"] and (random or seed is not None or options["count"] is not None):
        raise click.UsageError("--key cannot go with --count, --random or --seed.")
    if random and seed is None:
        seed = int.from_bytes(os.urandom(8), "big")
    wids.preview(as_shards(sources), seed=seed, **given(options))
    print(printable(options["output"]))


@widsindex.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.option("-o", "--output", help="A folder or URL, or out/a-%06d.tar [default: FOLDER-shards].")
@click.option(
    "--layout",
    type=click.Choice(["auto", "classes", "names"]),
    help="CLASS/IMAGE as in ImageFolder, or files named KEY.FIELD [default: auto].",
)
@cli_options.key_dot
@click.option("--seed", type=int, default=0, show_default=True, help="Decides the samples' order.")
@click.option("--shuffle/--no-shuffle", default=True, help="Unshuffled samples are sorted by path.")
@click.option("--maxcount", type=click.IntRange(min=1), help="Samples a shard [default: 100000].")
@click.option(
    "--maxsize", type=cli_options.parse_size, metavar="SIZE", help="Bytes a shard [default: 3GB]."
)
@click.option("--descriptor", metavar="NAME", help="Its file name [default: shardindex.json].")
@cli_options.force
@cli_options.storage_options
def pack(folder: str, output: str | None, seed: int, shuffle: bool, **options: Any) -> None:
    """Turn a folder of files into shuffled shards."""
    output = output or f"{os.path.basename(os.path.abspath(folder))}-shards"
    writer = wids.pack(folder, output, seed=seed if shuffle else None, **given(options))
    _print_written(str(writer.descriptor), len(writer.shards), writer.total)


@widsindex.command()
@click.option("--clear", is_flag=True, help="First delete all that wids has stored there.")
@cli_options.cache_dir
def cache(clear: bool, cache_dir: str | None) -> None:
    """Show where the cache is and what it holds, or clear it."""
    from wids.cache.directory import Cache
    from wids.display import terminal

    found = Cache(cache_dir, None)
    if clear:
        found.clear()
    print(*terminal.cache_lines(found), sep="\n")


def _field_bytes(rows: "ShardRows", index: int, field: str) -> bytes:
    """One field of a sample, without reading its others."""
    import numpy as np

    from wids.fields import FieldError, parse_fields
    from wids.reading.recovery import in_context

    wanted = parse_fields(field)
    if len(wanted) != 1:
        raise click.UsageError(f"--cat takes one field, not {field!r}.")
    for column in rows.gather(np.array([index]), wanted).columns.values():
        return bytes(column.values[0])
    found = rows.identify(index)
    raise in_context(FieldError.missing(wanted[0], found.fields), found)


def _print_written(descriptor: str, shards: int, samples: int) -> None:
    print(f"{urls.redact(descriptor)}: shards {shards:,}, samples {samples:,}")


def run(args: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. A user's mistake is a line on stderr."""
    status = _BAD_DATA
    try:
        return int(widsindex.main(args, "widsindex", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        message, status = f"{urls.scrub(error.format_message())} See --help.", error.exit_code
    except click.Abort:
        message, status = "interrupted.", _INTERRUPTED
    except BrokenExecutor:
        message = "a worker process was killed. If memory ran out, try fewer --jobs."
    except OSError as error:
        is_about_file = error.filename and error.strerror
        message = printable(f"{error.filename}: {error.strerror}." if is_about_file else str(error))
    except (WidsError, ValueError) as error:
        message = "\n".join(map(printable, str(error).split("\n")))
    print(f"widsindex: {message}", file=sys.stderr)
    return status


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # No command multiplies matrices, and idle BLAS threads spin for a while as NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wids.commands").setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
    status = run()
    gc.freeze()  # collecting garbage on the way out takes a tenth of a short command's time
    sys.exit(status)
