"""How the report shows the audit's findings: the files that are pictured, and a download of all."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mining.catalog.audit import AuditFinding
from mining.catalog.pictures import Row

_OWN_FILES, _OTHER_FILES = 6, 2  # of a finding with patterns, whose pages have more
_MOST_PAIRS, _MOST_SUSPECTS = 24, 48
_CORNERS_FROM = 500  # files
_MOST_DOWNLOADS = 250  # of a kind


@dataclass(frozen=True)
class Exhibit:
    number: int  # among those of its kind, from 1
    download: str  # from the report's folder
    shares_download: bool  # with others of its kind, since there are very many
    tiles: list[Row]  # an image's id, split and categories, with what the finding knows of it; a pair is two in a row
    corners: np.ndarray  # [boxes, 4] in shares of the frame


def exhibits_of(findings: list[AuditFinding]) -> dict[AuditFinding, Exhibit]:
    exhibits, numbers, totals = {}, Counter[str](), Counter(finding.kind for finding in findings)
    for finding in findings:
        numbers[finding.kind] += 1
        number, sharing = numbers[finding.kind], math.ceil(totals[finding.kind] / _MOST_DOWNLOADS)
        download = f"findings/{finding.kind.replace(' ', '-')}-{math.ceil(number / sharing)}.csv"
        exhibits[finding] = Exhibit(number, download, sharing > 1, _tiles(finding), _corners(finding))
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
