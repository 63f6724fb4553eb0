"""The keep list: every image with keep or drop and the reason, in a table that `mine` reads back."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.audit import Audit, AuditFinding, Kind, audits_of
from mining.catalog.audit.labels import contradicted
from mining.catalog.audit.patterns import findings_of
from mining.catalog.pictures import Pictures, Row
from mining.collection.tables.keep_lists import COLUMNS, category_cell
from mining.errors import InputError
from mining.execution.progress import Progress
from mining.io.names import some

MAX_DROP = 0.5
# In the order in which they use up what a category may lose.
CAUSES = {
    "copies": (Kind.CONFLICT, Kind.LEAK),
    "marks": (Kind.MARK,),
    "shortcuts": (Kind.SHORTCUT,),
    "suspects": (Kind.SUSPECT,),
    "styles": (Kind.STYLE,),
    "backgrounds": (Kind.BACKGROUND,),
}
_DEFAULT_CAUSES = ("copies", "marks", "shortcuts")
_LABEL_COLUMNS = ("categories", "uncertain", "annotated")


@dataclass(frozen=True)
class DropRules:
    kinds: list[Kind]
    patterns: list[Row]  # chosen by id
    max_drop: float  # the share of a category that may go

    @staticmethod
    def of(drop: str | Sequence[str], keep: str | Sequence[str], patterns: list[Row], max_drop: float) -> "DropRules":
        """From the names of `CAUSES` that the user adds to the default ones, and takes from them."""
        added, spared = _causes(drop), _causes(keep)
        if both := added & spared:
            raise InputError(f"--drop and --keep both name {some(sorted(both))}.")
        if not 0 <= max_drop <= 1:
            raise InputError(f"--max-drop is a share from 0 to 1, and {max_drop} is not.")
        chosen = added.union(_DEFAULT_CAUSES) - spared
        return DropRules([kind for name in CAUSES if name in chosen for kind in CAUSES[name]], patterns, max_drop)


def keep_list(catalog: Catalog, rules: DropRules, pictures: Pictures, progress: Progress) -> pa.Table:
    """A row for each image of each source, with the labels that it was last mined by. Paths are absolute."""
    newest = {audit.source: audit for audit in reversed(audits_of(catalog))}
    if not newest:
        raise InputError(f"{catalog.location} has no runs, so there are no images to list.")
    table = pa.concat_tables(_list_of(audit, rules, pictures, progress) for audit in newest.values())
    progress.note(f"Keeping {pc.sum(table['keep']).as_py():,} of {len(table):,} images.")
    return table


def _causes(typed: str | Sequence[str]) -> set[str]:
    names = {
        name.strip().lower() for each in ([typed] if isinstance(typed, str) else typed) for name in each.split(",")
    }
    if unknown := names - CAUSES.keys():
        raise InputError(f"{min(unknown)!r} is nothing to drop or keep. Choose from {', '.join(CAUSES)}.")
    return names


def _list_of(audit: Audit, rules: DropRules, pictures: Pictures, progress: Progress) -> pa.Table:
    images = audit.images.table
    is_dropped, reasons = ~audit.images.is_readable, defaultdict[int, list[str]](list)
    for row in np.flatnonzero(is_dropped).tolist():
        reasons[row].append(f"unreadable: {images['status'][row]}")
    spared = defaultdict[int, list[str]](list)
    for finding in _findings_to_drop(audit, rules):
        rows = np.unique(finding.rows[audit.images.is_listed[finding.rows]])
        going, protected = _within_limit(finding, rows, is_dropped, rules.max_drop)
        is_dropped[going] = True
        cause = f"{finding.kind}: {finding.description}"
        for row in going.tolist():
            reasons[row].append(cause)
        for row in np.setdiff1d(rows, going).tolist():
            spared[row].append(f"kept, since dropping cannot fix this {cause}")
        if len(going):
            progress.note(" ".join([f"Dropping {len(going):,} for a {cause}.", *finding.caveats]))
        if protected:
            progress.note(_cannot_fix(finding, protected, rules.max_drop))
    if unchecked := [check.title.lower() for check in audit.checks if check.kind in rules.kinds and not check.scope]:
        progress.note(f"Not looked for in {audit.source}: {', '.join(unchecked)}.")

    texts = ["; ".join(reasons.get(row) or spared.get(row, ())) or None for row in range(len(images))]
    columns = _paths(audit, pictures), _category_cells(images), images["split"], images["group"], ~is_dropped
    return pa.table([*columns, pa.array(texts, pa.string())], COLUMNS).filter(pc.invert(images["is_reference"]))


def _findings_to_drop(audit: Audit, rules: DropRules) -> Iterator[AuditFinding]:
    """Each with only the files that should go."""
    doubted = [row for found in audit.findings if found.kind == Kind.SUSPECT for row in found.rows]
    mislabelled = np.zeros(0, np.int64)
    for finding in (found for kind in rules.kinds for found in audit.findings if found.kind == kind):
        if finding.kind == Kind.CONFLICT:
            finding = replace(finding, files=finding.files.filter(_wrong_copies(finding, np.array(doubted))))
            mislabelled = finding.rows
        elif finding.kind == Kind.LEAK:
            finding = replace(finding, files=finding.files.filter(_training_copies(finding, mislabelled)))
        yield finding
    chosen = findings_of(audit.catalog, [[pattern] for pattern in rules.patterns], audit.images)
    yield from (found for found in chosen if found.files)


def _wrong_copies(conflict: AuditFinding, doubted: np.ndarray) -> np.ndarray:
    """The copies with a doubtful label, if the others agree. Otherwise all, since none can be trusted."""
    pictures, is_doubted = conflict.files["picture"].to_numpy(), np.isin(conflict.rows, doubted)
    unsettled = contradicted(conflict.images, conflict.rows[~is_doubted], pictures[~is_doubted])
    return is_doubted | np.isin(pictures, unsettled)


def _training_copies(leak: AuditFinding, mislabelled: np.ndarray) -> np.ndarray:
    """The fit copies of a held-out image that stays. The test set is spared, so that results stay comparable."""
    pictures = leak.files["picture"].to_numpy()
    is_fit = pc.equal(leak.images.table["split"].take(leak.rows), "fit").to_numpy()
    return is_fit & np.isin(pictures, pictures[~is_fit & ~np.isin(leak.rows, mislabelled)])


def _within_limit(
    finding: AuditFinding, rows: np.ndarray, is_dropped: np.ndarray, max_drop: float
) -> tuple[np.ndarray, list[str]]:
    """The rows that may go, and in words each category that would lose too much."""
    images = finding.images
    further = images.counts(rows[~is_dropped[rows]])
    lost = images.counts(np.flatnonzero(is_dropped)) + further
    is_protected = (further > 0) & (lost > max_drop * images.sizes)
    protected = {images.names[at]: f"{lost[at]:,} of {images.sizes[at]:,}" for at in np.flatnonzero(is_protected)}
    if finding.categories and protected.keys() >= set(finding.categories):
        stays = np.ones(len(rows), bool)  # dropping only the other classes' files would strengthen the shortcut
    else:
        stays = images.members[rows] @ is_protected > 0
    return rows[~stays | is_dropped[rows]], [f"{count} images of {name}" for name, count in protected.items()]


def _cannot_fix(finding: AuditFinding, protected: list[str], max_drop: float) -> str:
    advice = {
        Kind.LEAK: "Split again, with the copies of a picture on one side.",
        Kind.CONFLICT: "Mend the labels.",
        Kind.SUSPECT: "Mend the labels.",
    }.get(finding.kind, "Remove it from the pictures, or add images so that it no longer tells the classes apart.")
    return (
        f"Dropping cannot fix this {finding.kind}: {finding.description}. In all, {some(protected, 5)} would go, "
        f"over --max-drop {max_drop:g}, so they are kept. {advice}"
    )


def _paths(audit: Audit, pictures: Pictures) -> list[str]:
    """From where the images are now."""
    images = audit.images.table
    found = [pictures.root(image) for image in images.take(np.flatnonzero(audit.images.is_listed)[:3]).to_pylist()]
    mined_from = audit.runs[-1].row["root"]
    root = next((root for root in found if root != mined_from), mined_from)
    return [path if "://" in path else posixpath.join(root, path) for path in images["path"].to_pylist()]


def _category_cells(images: pa.Table) -> pa.Array:
    """Older runs do not say which images are annotated. If one without categories is in the panel, all count as so."""
    is_bare = pc.equal(pc.list_value_length(images["categories"]), 0)
    guess = pc.any(pc.and_(is_bare, pc.and_not(images["in_panel"], images["is_reference"]))).as_py()
    cell = cache(category_cell)
    cells = [
        cell(
            tuple(row["categories"]),
            tuple(row["uncertain"]),
            guess if row.get("annotated") is None else row["annotated"],
        )
        for batch in images.select([name for name in images.column_names if name in _LABEL_COLUMNS]).to_batches(65_536)
        for row in batch.to_pylist()
    ]
    return pa.array(cells, pa.string())
