import csv
import json
import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import pyarrow as pa
import pytest
from PIL import Image
from typer.testing import CliRunner

import mining
from mining.catalog import schema
from mining.catalog.publish import publish, publish_scan, staging_folder
from mining.collection import content_hash
from mining.io.digests import digest
from mining.io.storage import absolute, write_table
from ray_jobs.cli import app

ODD_NAMES = {"checkered": "<script>window.hacked=1</script>", "eyespot": "=1+1", "starred": "../it's"}


class Shelf:
    """A folder of plain pictures, and a catalog whose runs and scans a test dictates. No backbone is needed.

    `boxes` maps a pattern's id and an image's path to (x, y, width, height) for each instance, best first. The
    pattern "cat-1" is of the category "cat".
    """

    def __init__(self, home):
        self.home, self.source, self.location = home, home / "photos", home / "catalog"
        self.paths = [f"{name}/{number}.jpg" for name in ("cat", "dog") for number in range(3)]
        for number, path in enumerate(self.paths):
            (self.source / path).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (300, 100), (40 * number, 90, 160)).save(self.source / path, comment="private")

    def open(self):
        return mining.Catalog.open(self.location)

    def add_run(self, run_id, day, boxes, *, labels=None, tables=None, to=None, **row):
        labels = labels or {path: path.split("/")[0] for path in self.paths}
        run = {"run_id": run_id, "source": str(self.source), "root": str(self.source), "format": "folders"}
        run |= {"method": "vigmm-parm", "categories": sorted(set(labels.values())), "backbone": "none"}
        run |= dict.fromkeys(("category_ids", "settings", "category_notes"), "{}") | row
        files = self._files(run_id, boxes, labels) | {schema.RUN_FILE: (schema.RUNS, [run])} | (tables or {})
        return self._publish(files, to, lambda staged, at: publish(staged, at, run_id, self.day(day)))

    def add_scan(self, run_id, scan_id, day, boxes, paths, *, removed=(), tables=None, to=None):
        files = self._files(run_id, boxes, {path: path.split("/")[0] for path in [*paths, *removed]})
        for image in files[schema.IMAGES_FILE][1][len(paths) :]:
            image["status"] = schema.REMOVED
        del files[schema.PATTERNS_FILE], files[schema.EXAMPLES_FILE]
        files |= tables or {}
        return self._publish(files, to, lambda staged, at: publish_scan(staged, at, run_id, scan_id, self.day(day)))

    @staticmethod
    def day(day):
        return datetime(2020, 1, day, tzinfo=UTC)

    def _files(self, run_id, boxes, labels):
        images = [
            {"run_id": run_id, "image_id": digest(path), "path": path, "categories": [label], "split": "held_out"}
            | {"width": 300, "height": 100, "status": "ok", "is_reference": False, "in_panel": True, "counted": True}
            | {"content_hash": content_hash((self.source / path).read_bytes()) if path in self.paths else None}
            for path, label in labels.items()
        ]
        patterns = [
            {"pattern_id": key, "run_id": run_id, "method": "vigmm-parm", "category": key.split("-")[0]}
            | {"kind": "region", "rank": number + 1, "detector": number, "confirmed": True, "details": json.dumps({})}
            | {"frequency": 0.5, "q_value": 0.01, "held_out_images": 3, "other_images": 3}
            for number, key in enumerate(dict.fromkeys(key for key, _ in boxes))
        ]
        instances = [
            dict(zip(schema.INSTANCES.names, (key, digest(path), 1 / (1 + number), *box, number), strict=True))
            for (key, path), found in boxes.items()
            for number, box in enumerate(found)
        ]
        best = [row for row in instances if row["instance"] == 0]
        return {
            schema.IMAGES_FILE: (schema.IMAGES, images),
            schema.PATTERNS_FILE: (schema.PATTERNS, patterns),
            schema.EXAMPLES_FILE: (schema.EXAMPLES, [row | {"role": "best", "heat": [[0, 99, 255]]} for row in best]),
            "occurrences-00000.parquet": (schema.OCCURRENCES, best),
            "instances-00000.parquet": (schema.INSTANCES, instances),
        }

    def _publish(self, files, to, move):
        location = absolute(to or self.location)
        with staging_folder(location) as staging:
            for name, (columns, rows) in files.items():
                write_table(staging / "new" / name, pa.Table.from_pylist(rows, columns))
            move(staging / "new", location)
        return mining.Catalog.open(location)


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


@pytest.fixture
def one_run(shelf):
    """The shelf's catalog with one pattern for each category."""
    return shelf.add_run("run", 1, {("cat-1", "cat/0.jpg"): [(0, 0, 50, 50)], ("dog-1", "dog/0.jpg"): [(9, 9, 50, 50)]})


@pytest.fixture(scope="session")
def odd(aquarium, tmp_path_factory, feature_cache):
    """The aquarium under awkward names, listed in a table by paths that leave its folder, with one broken file."""
    home = tmp_path_factory.mktemp("odd")
    (home / "pictures").mkdir()
    (home / "table").mkdir()
    rows = [("path", "category"), ("../pictures/<b>broken.jpg", "=1+1")]
    (home / "pictures/<b>broken.jpg").write_text("no picture")
    for number, file in enumerate(sorted(aquarium.folder.glob("*/*"))):
        copy = shutil.copy(file, home / "pictures" / f"=\"'><img src=x onerror=hacked=1>{number}.jpg")
        rows.append((f"../pictures/{copy.name}", ODD_NAMES[file.parent.name]))
    with (home / "table/labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    catalog = mining.mine(home / "table/labels.csv", home / "catalog")
    return SimpleNamespace(home=home, catalog=catalog, names=sorted(ODD_NAMES.values()))


@pytest.fixture(scope="session")
def two_methods(mined, tmp_path_factory):
    return mining.merge([mined(), mined("upm")], tmp_path_factory.mktemp("merged"))


@pytest.fixture
def copied(mined, tmp_path):
    """A copy of the aquarium's catalog that a test may damage."""
    return shutil.copytree(mined().location.path, tmp_path / "copy")


@pytest.fixture(scope="session")
def fieldmark():
    """Run a command in this process, and return what it printed."""
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="session")
def mark_on():
    """`mark_on(catalog, category)` is the confirmed pattern that has the best F1 in that category."""
    return lambda catalog, category: max(catalog.patterns(category).to_pylist(), key=lambda row: row["f1"])
