"""`export`: a catalog's findings as files for other tools."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.boxes import has_box
from mining.catalog.findings import Findings, WholeObjects, check_object_options
from mining.catalog.pictures import Pictures
from mining.catalog.sources import FOLDER, check_outside_sources
from mining.catalog.views import IS_OWN, ONE_ROW_AN_IMAGE
from mining.errors import InputError
from mining.execution.engine import Engine, Runner
from mining.execution.progress import Progress
from mining.exports.coco import write_coco
from mining.exports.crops import report_missing, write_crops
from mining.exports.keep import MAX_DROP, DropRules, keep_list
from mining.exports.tables import write_matrix, write_table
from mining.exports.yolo import write_yolo
from mining.io.outputs import check_file, check_folder, local_path
from mining.io.storage import Location

if TYPE_CHECKING:
    from mining.objects.finding import ObjectChoice

FORMATS = ("coco", "yolo", "csv", "crops", "matrix", "keep")
_LABELS = ("coco", "yolo", "crops")
_MIN_SCORE_FOR_YOLO = 0.3  # it has no scores, so every box in it passes for certain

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
    objects: bool = False,
    min_score: float | None = None,
    drop: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    max_drop: float = MAX_DROP,
    images: Location | None = None,
    weights: Location | None = None,
    device: str = "auto",
    engine: Engine | None = None,
    progress: Progress | None = None,
) -> Path:
    """COCO, YOLO and crops are labels, so they keep to images of a pattern's own category unless `everywhere`.

    With `objects`, there is a box for each whole object instead, by the same rule also in a CSV file.

    The format "keep" drops copies and marks, the kinds of finding in `drop` and the files of each `pattern`, but not
    the kinds in `keep`, and at most the share `max_drop` of a category.
    """
    format, progress = format.strip().lower(), progress or Progress()
    if format not in FORMATS:
        raise InputError(f"Unknown format {format!r}. Choose from {', '.join(FORMATS)}.")
    check_object_options(objects, min_score, bool(top or pattern or unconfirmed))
    if objects and format in ("matrix", "keep"):
        raise InputError(f"--objects gives boxes, and the format {format} has none.")
    catalog, is_folder = Catalog.open(catalog), format in ("crops", "yolo")
    check_outside_sources(out, FOLDER if is_folder else format, catalog, images=images)
    if format == "keep":
        if (category, method, top, unconfirmed) != (None, None, None, False):
            raise InputError("A keep list has every image. Choose what it drops with --drop, --keep and --pattern.")
        rules = DropRules.of(drop, keep, catalog.patterns(ids=pattern).to_pylist() if pattern else [], max_drop)
        check_file(out, format)
        write_table(keep_list(catalog, rules, Pictures(catalog, images), progress), out, format)
        return local_path(out)
    if drop or keep or max_drop != MAX_DROP:
        raise InputError("--drop, --keep and --max-drop go with --format keep.")
    if objects:
        from mining.objects.finding import ObjectChoice  # imports torch

        (check_folder if is_folder else check_file)(out, format)  # before a scan that may take hours
        least = _MIN_SCORE_FOR_YOLO if min_score is None and format == "yolo" else min_score
        choice = ObjectChoice(category, method, least, images, weights)
        findings: Findings = _objects(catalog, choice, everywhere, Runner(engine, progress, device))
    else:
        patterns = catalog.patterns(category, method, top, unconfirmed, pattern, noise=False)
        if not len(patterns):
            progress.note("No patterns were chosen, so the export is empty. --unconfirmed includes the candidates.")
        elif format in _LABELS and not any(map(has_box, patterns.to_pylist())):
            progress.note("A style has no box, so the export is empty. --format csv lists its files.")
        findings = _findings(catalog, patterns, format, everywhere)
    if format == "coco":
        write_coco(findings, out)
    elif format == "yolo":
        write_yolo(findings, Pictures(catalog, images), out, progress)
    elif format == "csv":
        write_table(findings.table(), out, format)
    elif format == "crops":
        write_crops(findings, Pictures(catalog, images), out, progress)
    else:
        with (runner := Runner(engine, progress, device)).computing():
            write_matrix(catalog, findings, Pictures(catalog, images), out, weights, runner)
    return local_path(out)


def _findings(catalog: Catalog, patterns: pa.Table, format: str, everywhere: bool) -> Findings:
    run_ids = patterns["run_id"].unique().to_pylist() or [run.run_id for run in catalog.runs]
    images = catalog.query(_IMAGES, {"runs": run_ids, "references": format in ("csv", "crops")})
    tables = {"chosen": patterns, "exported": images}
    everywhere, every_box = everywhere or format == "csv", format in _LABELS
    instances = catalog.query(_INSTANCES, {"everywhere": everywhere, "every_box": every_box}, tables)
    return Findings(patterns, images, instances, _category_ids(catalog, run_ids))


def _objects(catalog: Catalog, choice: "ObjectChoice", everywhere: bool, runner: Runner) -> WholeObjects:
    from mining.detection.preflight import check_nodes
    from mining.objects.finding import chosen_runs, find_objects
    from mining.objects.fitting import files_now

    run_ids = [run.run_id for run in chosen_runs(catalog, choice.method)]
    images = catalog.query(_IMAGES, {"runs": run_ids, "references": False})
    files = files_now(images, Pictures(catalog, choice.images))
    labels = None if everywhere else images["categories"]
    found = find_objects(catalog, choice, files, images["image_id"], labels, check_nodes([], runner))
    same = pc.equal(found.facts["content_hash"], images["content_hash"]).fill_null(False)
    report_missing(images["path"].filter(pc.invert(same)).to_pylist(), len(images), runner.progress)
    images = images.filter(same)
    instances = found.instances.filter(pc.is_in(found.instances["image_id"], images["image_id"].combine_chunks()))
    return WholeObjects(WholeObjects.as_patterns(found.categories), images, instances, _category_ids(catalog, run_ids))


def _category_ids(catalog: Catalog, run_ids: Sequence[str]) -> dict[str, str]:
    stated = (json.loads(run.row["category_ids"]) for run in catalog.all_runs if run.run_id in run_ids)
    return {name: key for ids in stated for name, key in ids.items()}
