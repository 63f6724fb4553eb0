"""How the report shows the audit's findings: the files that are pictured, and a download of all."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mining.catalog.audit import AuditFinding
from mining.catalog.pictures import Row

_OWN_FILES, _OTHER_FILES = 6, 2  # of a finding with patterns, whose pages have more
_MOST_PAIRS, _MOST_SUSPECTS = 24, 48
_CORNERS_FROM = 500  # files


@dataclass(frozen=True)
class Exhibit:
    download: str  # from the report's folder
    tiles: list[Row]  # an image's id, split and categories, with what the finding knows of it; a pair is two in a row
    corners: np.ndarray  # [boxes, 4] in shares of the frame


def exhibits_of(findings: list[AuditFinding]) -> dict[AuditFinding, Exhibit]:
    exhibits, numbers = {}, Counter[str]()
    for finding in findings:
        numbers[finding.kind] += 1
        download = f"findings/{finding.kind.replace(' ', '-')}-{numbers[finding.kind]}.csv"
        exhibits[finding] = Exhibit(download, _tiles(finding), _corners(finding))
    return exhibits


def _tiles(finding: AuditFinding) -> list[Row]:
    if finding.pairs is not None:
        pairs = finding.pairs[:_MOST_PAIRS].to_pylist()
        files = [{"row": pair[end], "difference": pair["difference"]} for pair in pairs for end in ("row", "other_row")]
    elif finding.patterns:
        # From the clearest to the weakest, so that the pictures show what the count is worth.
        own, others = np.flatnonzero(finding.is_own), np.flatnonzero(~finding.is_own)[:_OTHER_FILES]
        own = own[np.linspace(0, len(own) - 1, min(_OWN_FILES - len(others), len(own))).round().astype(int)]
        files = finding.files.take(np.concatenate([own, others])).to_pylist()
    else:
        files = finding.files[:_MOST_SUSPECTS].to_pylist()
    rows = pa.array([file["row"] for file in files], pa.int64())
    images = finding.images.table.select(["image_id", "split", "categories"]).take(rows).to_pylist()
    return [file | image for file, image in zip(files, images, strict=True)]


def _corners(finding: AuditFinding) -> np.ndarray:
    if not finding.patterns:
        return np.zeros((0, 4))
    files = finding.files.take(np.flatnonzero(finding.is_own)[:_CORNERS_FROM])
    sizes = np.column_stack(finding.images.table.select(["width", "height"]).take(files["row"]).columns)
    start, extent = (np.column_stack(files.select(names).columns) for names in (["x", "y"], ["width", "height"]))
    return np.hstack([start / sizes, (start + extent) / sizes])
