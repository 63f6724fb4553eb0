"""The findings that need no pattern: copies across splits, copies across classes, and doubtful labels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mining.catalog.audit.finding import AuditedImages, AuditFinding, Kind
from mining.catalog.reader import Catalog

# A pair for each kind of difference before a second of any.
_PAIRS = """
    SELECT a.row, b.row AS other_row, difference, a.split <> b.split AS splits_differ,
        a.categories <> b.categories AS labels_differ
    FROM copies c JOIN listed a ON c.image_id = a.image_id JOIN listed b ON c.other_image_id = b.image_id
    ORDER BY row_number() OVER (PARTITION BY difference ORDER BY a.row, b.row), difference
"""
_SUSPECTS = """
    SELECT row, category, suggested_category, score FROM suspects JOIN listed USING (image_id)
    WHERE run_id = ? ORDER BY score DESC, row, category
"""


def copy_pairs(catalog: Catalog, images: AuditedImages) -> pa.Table:
    """Among the source's own images: `row`, `other_row`, `difference`, `splits_differ` and `labels_differ`."""
    return catalog.query(_PAIRS, tables={"listed": _listed(images)})


def copy_findings(pairs: pa.Table, images: AuditedImages) -> list[AuditFinding]:
    """The images of each `picture`, a chain of copies, that lies in both splits or has clashing labels."""
    ends, count = (pairs["row"].to_numpy(), pairs["other_row"].to_numpy()), len(images.table)
    links = sparse.coo_array((np.ones(len(pairs), bool), ends), (count, count))
    rows = np.union1d(*ends)
    pictures = np.zeros(count, np.int64)
    pictures[rows] = np.unique(sparse.csgraph.connected_components(links, False)[1][rows], return_inverse=True)[1] + 1
    rows = rows[np.argsort(pictures[rows], kind="stable")]

    leaks = pictures[ends[0][pairs["splits_differ"].to_numpy()]]
    conflicts = contradicted(images, rows, pictures[rows])
    findings = []
    for kind, chosen, differ, description in (
        (Kind.LEAK, leaks, "splits_differ", "the same picture is both trained on and held out"),
        (Kind.CONFLICT, conflicts, "labels_differ", "the same picture has different labels"),
    ):
        if len(found := rows[np.isin(pictures[rows], chosen)]):
            shown = pairs.filter(pc.and_(pairs[differ], np.isin(ends[0], found)))
            files = pa.table({"row": found, "picture": pictures[found]})
            findings.append(AuditFinding(kind, description, images, files, pairs=shown))
    return findings


def contradicted(images: AuditedImages, rows: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """Of the rows' `pictures`, those whose labelled rows have no category in common. A crop may lack some."""
    if not len(rows) or not images.names:
        return pictures[:0]
    members = images.members[rows]
    by_picture = sparse.csr_array((np.ones(len(rows), int), (pictures, np.arange(len(rows)))))
    labelled = by_picture @ (members.sum(axis=1) > 0)
    return np.flatnonzero((by_picture @ members).max(axis=1).toarray().ravel() < labelled)


def suspect_findings(catalog: Catalog, run_id: str, images: AuditedImages) -> list[AuditFinding]:
    files = catalog.query(_SUSPECTS, [run_id], {"listed": _listed(images)})
    return [AuditFinding(Kind.SUSPECT, "another class fits better", images, files)] if len(files) else []


def _listed(images: AuditedImages) -> pa.Table:
    return images.table.select(["image_id", "row", "split", "categories"]).filter(images.is_listed)
