"""From patterns to findings: one for each mark, each style, and each category's backgrounds."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mining.catalog.audit.finding import AuditedImages, AuditFinding, Kind
from mining.catalog.pictures import Row
from mining.catalog.reader import Catalog
from mining.geometry.repeats import MOST_IMAGES

# An overlay is seen in the pixels, so it needs no held-out test to be real. A person's verdict overrules all else.
_FLAGGED = """
    SELECT * FROM patterns WHERE list_contains(?, run_id)
        AND coalesce(verdict = 'shortcut', role <> 'subject' AND (confirmed OR kind = 'overlay'))
    ORDER BY kind <> 'overlay', f1 DESC, rank, pattern_id
"""
_FILES = """
    SELECT number, row, score, x, y, o.width, o.height, pattern_id
    FROM all_occurrences o JOIN numbered USING (pattern_id) JOIN audited USING (image_id)
    QUALIFY row_number() OVER (PARTITION BY number, row ORDER BY place) = 1
    ORDER BY number, place, score DESC, row
"""
_NUMBERED = pa.schema({"pattern_id": pa.string(), "number": pa.int64(), "place": pa.int64()})
_FROM_PIXELS = ("overlay", "style")


def pattern_findings(catalog: Catalog, run_ids: list[str], images: AuditedImages) -> list[AuditFinding]:
    """Those in the largest share of their categories first."""
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for pattern in catalog.query(_FLAGGED, [run_ids]).to_pylist():
        groups[_subject_of(pattern)].append(pattern)
    findings = _without_repeats(found for found in findings_of(catalog, list(groups.values()), images) if found.files)
    return sorted(findings, key=lambda found: (-found.is_own.sum() / max(found.own_images, 1), found.categories))


def findings_of(catalog: Catalog, groups: list[list[Row]], images: AuditedImages) -> Iterator[AuditFinding]:
    """For each group of patterns, the files in which any of them occurs."""
    numbered = [
        {"pattern_id": pattern["pattern_id"], "number": number, "place": place}
        for number, group in enumerate(groups)
        for place, pattern in enumerate(group)
    ]
    if not numbered:
        return
    tables = {
        "numbered": pa.Table.from_pylist(numbered, _NUMBERED),
        "audited": images.table.select(["image_id", "row"]),
    }
    files = catalog.query(_FILES, tables=tables)
    starts = np.searchsorted(files["number"].to_numpy(), np.arange(len(groups) + 1))
    audited = {run.run_id for run in catalog.all_runs if run.row.get("audit")}
    for group, start, stop in zip(groups, starts, starts[1:], strict=False):
        first = group[0]
        yield AuditFinding(
            _kind_of(first),
            first["name"] or first["shortcut_reason"] or f"pattern {first['pattern_id']}",
            images,
            files[start:stop].drop_columns("number"),
            sorted({pattern["category"] for pattern in group} - {None}),
            group,
            list(_caveats(group, audited)),
        )


def _kind_of(pattern: Row) -> Kind:
    """A style or a background that a person has called a shortcut is one, and so goes from the keep list by default."""
    is_judged = pattern["verdict"] == "shortcut" and pattern["role"] != Kind.MARK
    return Kind.SHORTCUT if is_judged or pattern["role"] == "subject" else Kind(pattern["role"])


def _subject_of(pattern: Row) -> Hashable:
    """Equal for patterns that are one finding."""
    if (overlay := _details(pattern).get("overlay")) is not None and pattern["kind"] == "overlay":
        return pattern["run_id"], overlay
    return (pattern["category"],) if _kind_of(pattern) == Kind.BACKGROUND else pattern["pattern_id"]


def _without_repeats(findings: Iterable[AuditFinding]) -> list[AuditFinding]:
    """A mark that a second pattern or method finds again is one finding, with the files of the first."""
    kept: list[AuditFinding] = []
    rivals: dict[tuple[Kind, str | None], list[int]] = defaultdict(list)
    for found in findings:
        earlier = rivals[found.kind, found.patterns[0]["category"]]
        if (at := next((at for at in earlier if _repeats(found, kept[at])), None)) is not None:
            kept[at] = replace(kept[at], patterns=kept[at].patterns + found.patterns)
            continue
        for category in {pattern["category"] for pattern in found.patterns}:
            rivals[found.kind, category].append(len(kept))
        kept.append(found)
    return kept


def _repeats(found: AuditFinding, earlier: AuditFinding) -> bool:
    one, other = found.patterns[0], earlier.patterns[0]
    if one["kind"] in _FROM_PIXELS and (one["run_id"] == other["run_id"] or one["kind"] != other["kind"]):
        return False  # two of one run's overlays or styles are two things, even in the same files
    own = found.rows[found.is_own]
    return np.isin(own, earlier.rows).sum() > MOST_IMAGES * len(own)


def _caveats(group: list[Row], audited: set[str]) -> Iterator[str]:
    if not any(pattern["confirmed"] or pattern["category"] is None for pattern in group):
        yield "Too few, or too evenly spread, to tie to the class."
    if any(
        pattern["category"] is not None
        and (pattern["run_id"] not in audited or pattern["role"] == "subject" or _details(pattern).get("partial"))
        for pattern in group
    ):
        yield "In other classes, only held-out images were searched."


def _details(pattern: Row) -> dict:
    return json.loads(pattern["details"] or "{}")
