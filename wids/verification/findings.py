"""What `verify` can find, and its report."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from wids.index.doubts import EXPLANATIONS

MAX_EXAMPLES = 5
_RECOUNT = "Restore the shards, or if they are right, run `widsindex update --recount DESCRIPTOR`."


class Kind(NamedTuple):
    breaks_reading: bool
    title: str
    remedy: str


KINDS = {
    "unreadable": Kind(
        True, "shards that are missing, cut or corrupt", "Download or write these shards again."
    ),
    "nsamples": Kind(True, "shards with a wrong nsamples", _RECOUNT),
    "regrouped": Kind(
        True,
        "shards whose nsamples was counted under another grouping",
        "Read them as they were counted, or count them as you read them.",
    ),
    "filesize": Kind(True, "shards with a wrong filesize", _RECOUNT),
    "md5sum": Kind(True, "shards with a wrong md5sum", _RECOUNT),
    "wrong-index": Kind(True, "published indexes that do not fit their shard", _RECOUNT),
    "wrong-table": Kind(True, "published tables that do not fit their shard", _RECOUNT),
    "repeated-name": Kind(
        True,
        "names that repeat within a shard",
        "Write the shards again, or say what a repeat means: --duplicates first, last or split.",
    ),
    "undecodable": Kind(
        True,
        "samples that cannot be decoded",
        'Write the shards again without them, or read with on_error="replace".',
    ),
    "missing-index": Kind(
        False,
        "published indexes that cannot be fetched",
        "Copy the .wids folder along with the descriptor. Without it, remote shards are "
        "downloaded whole.",
    ),
    "missing-table": Kind(
        False,
        "published tables that cannot be fetched",
        "Copy the .wids folder along with the descriptor. Without it, ds.table reads the shards.",
    ),
    "repeated-key": Kind(
        False,
        "keys that more than one sample has",
        "Reading by index works, and ds[key] does not. Check that no data is listed twice.",
    ),
    "missing-field": Kind(
        False,
        "fields missing from a sample, though most samples have them",
        'Leave such samples out with ds.select(ds.having("FIELD")).',
    ),
    "ignored-member": Kind(
        False,
        "members that belong to no sample",
        "Nothing needs doing, unless they are data: a member's name is KEY.FIELD.",
    ),
    **{kind: Kind(False, *explanation) for kind, explanation in EXPLANATIONS.items()},
    "not-utf8": Kind(
        False,
        "names that are not UTF-8",
        'They read, with odd bytes escaped. For clean text, pass encoding= or errors="latin-1".',
    ),
    "no-end-marker": Kind(
        False,
        "shards with no end marker",
        "They match the descriptor, but may have been cut before it was made. Check their source.",
    ),
    "empty-shard": Kind(
        False, "shards with no sample", "Check that members are named KEY.FIELD, or drop them."
    ),
}


@dataclass
class Finding:
    """All the cases of one kind. Every shard at fault and every undecodable sample is listed."""

    kind: str
    breaks_reading: bool
    title: str
    remedy: str
    count: int = 0
    examples: list[str] = field(default_factory=list)


class Findings(dict[str, Finding]):
    """Findings by kind, as they are collected."""

    def add(self, kind: str, examples: list[str], count: int | None = None) -> None:
        """Note `count` cases, by default one for each example."""
        if count := len(examples) if count is None else count:
            finding = self.setdefault(kind, Finding(kind, *KINDS[kind]))
            finding.count += count
            finding.examples += examples
            if not finding.breaks_reading:
                del finding.examples[MAX_EXAMPLES:]


@dataclass(frozen=True)
class Report:
    """What `verify` found. It prints as text, and is true if nothing would break reading."""

    shards: int
    samples: int
    """In the shards that could be read."""
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether nothing was found that would break reading."""
        return not any(finding.breaks_reading for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    def as_dict(self) -> dict[str, Any]:
        """What `widsindex verify --json` prints."""
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        lines = []
        for finding in self.findings:
            level = "error" if finding.breaks_reading else "remark"
            shown = finding.examples[: 4 * MAX_EXAMPLES]
            lines += [f"{level}: {finding.title}: {finding.count:,}", *(f"    {e}" for e in shown)]
            if len(finding.examples) > len(shown):
                lines.append(f"    ... and {len(finding.examples) - len(shown):,} more in --json")
            lines += [f"  {finding.remedy}", ""]
        errors = sum(finding.breaks_reading for finding in self.findings)
        lines.append(
            f"{'OK' if self.ok else 'FAILED'}: shards {self.shards:,}, samples {self.samples:,}, "
            f"errors {errors}, remarks {len(self.findings) - errors}"
        )
        return "\n".join(lines)
