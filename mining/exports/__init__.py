"""`export`: a catalog's findings as files for other tools."""

import json
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from mining.catalog import Catalog
from mining.catalog.boxes import has_box
from mining.catalog.findings import Findings
from mining.catalog.pictures import Pictures
from mining.catalog.sources import FOLDER, check_outside_sources
from mining.catalog.views import IS_OWN, ONE_ROW_AN_IMAGE
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.execution.progress import Progress
from mining.exports.coco import write_coco
from mining.exports.crops import write_crops
from mining.exports.keep import MAX_DROP, DropRules, keep_list
from mining.exports.tables import write_matrix, write_table
from mining.io.outputs import check_file, local_path
from mining.io.storage import Location

FORMATS = ("coco", "csv", "crops", "matrix", "keep")

_IMAGES = f"""
    SELECT i.*, if(is_reference, reference_root, root) AS root FROM all_images i JOIN all_runs USING (run_id)
    WHERE status = 'ok' AND ($references OR NOT is_reference) AND list_contains($runs, run_id)
    {ONE_ROW_AN_IMAGE} ORDER BY path, image_id
"""
# Each run has its own labels for an image, since one source may be mined by several of its columns.
_INSTANCES = f"""
    WITH found AS MATERIALIZED (
        SELECT o.*, run_id, category FROM all_instances o JOIN chosen USING (pattern_id)
        SEMI JOIN exported USING (image_id) WHERE $every_box OR instance = 0
    )
    SELECT o.* EXCLUDE (run_id, category) FROM found o JOIN all_images USING (run_id, image_id)
    WHERE $everywhere OR {IS_OWN}
"""


def export(
    catalog: Catalog | Location,
    format: str,
    out: Location,
    *,
    category: str | None = None,
    method: str | None = None,
    top: int | None = None,
    pattern: Sequence[str] = (),
    unconfirmed: bool = False,
    everywhere: bool = False,
    drop: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    max_drop: float = MAX_DROP,
    images: Location | None = None,
    weights: Location | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Path:
    """COCO and crops are labels, so they keep to images of a pattern's own category unless `everywhere`.

    The format "keep" drops copies and marks, the kinds of finding in `drop` and the files of each `pattern`, but not
    the kinds in `keep`, and at most the share `max_drop` of a category.
    """
    format, progress = format.strip().lower(), progress or Progress()
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. Choose from {', '.join(FORMATS)}.")
    catalog = Catalog.open(catalog)
    check_outside_sources(out, FOLDER if format == "crops" else format, catalog, images=images)
    if format == "keep":
        if (category, method, top, unconfirmed) != (None, None, None, False):
            raise InputError("A keep list has every image. Choose what it drops with --drop, --keep and --pattern.")
        rules = DropRules.of(drop, keep, catalog.patterns(ids=pattern).to_pylist() if pattern else [], max_drop)
        check_file(out, format)
        write_table(keep_list(catalog, rules, Pictures(catalog, images), progress), out, format)
        return local_path(out)
    if drop or keep or max_drop != MAX_DROP:
        raise InputError("--drop, --keep and --max-drop go with --format keep.")
    patterns = catalog.patterns(category, method, top, unconfirmed, pattern, noise=False)
    if not len(patterns):
        progress.note("No patterns were chosen, so the export is empty. --unconfirmed includes the candidates.")
    elif format in ("coco", "crops") and not any(map(has_box, patterns.to_pylist())):
        progress.note("A style has no box, so the export is empty. --format csv lists its files.")
    findings = _findings(catalog, patterns, format, everywhere)
    if format == "coco":
        write_coco(findings, out)
    elif format == "csv":
        write_table(findings.table(), out, format)
    elif format == "crops":
        write_crops(findings, Pictures(catalog, images), out, progress)
    else:
        with (runner := Runner(None, progress, device)).computing():
            write_matrix(catalog, findings, Pictures(catalog, images), out, weights, runner)
    return local_path(out)


def _findings(catalog: Catalog, patterns: pa.Table, format: str, everywhere: bool) -> Findings:
    run_ids = patterns["run_id"].unique().to_pylist() or [run.run_id for run in catalog.runs]
    images = catalog.query(_IMAGES, {"runs": run_ids, "references": format in ("csv", "crops")})
    tables = {"chosen": patterns, "exported": images}
    everywhere, every_box = everywhere or format == "csv", format in ("coco", "crops")
    instances = catalog.query(_INSTANCES, {"everywhere": everywhere, "every_box": every_box}, tables)
    stated = (json.loads(run.row["category_ids"]) for run in catalog.all_runs if run.run_id in run_ids)
    return Findings(patterns, images, instances, {name: key for ids in stated for name, key in ids.items()})
