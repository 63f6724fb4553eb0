"""How quickly a large made-up catalog answers, and how quickly the report of 2,000 categories does.

Usage: python -m benchmarks.catalog DATA [--parts queries browsing]

Times are by the clock, and those of commands that take seconds are the best of three. `browsing` needs Chromium.
"""

import math
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from upath import UPath

import mining
from benchmarks.parts import run_parts
from benchmarks.tables import print_rows, print_table
from benchmarks.timing import command, seconds
from mining.catalog import Catalog, schema
from mining.catalog.publish import publish, staging_folder
from mining.io.digests import digest
from mining.io.storage import absolute, write_table

IMAGES, CATEGORIES = 1_000_000, 2000
PATTERNS_A_CATEGORY = 20
OCCURRENCES_AN_IMAGE = 10
IMAGES_A_FILE = 16_384


def write_catalog(folder: UPath, images: int, categories: int) -> None:
    """Laid out as mining does it: images in the order of their paths, and each file sorted by pattern."""
    random, run_id = np.random.default_rng(0), digest(images, categories)
    names = [f"category {number}" for number in range(categories)]
    labels = np.arange(images) * categories // images
    image_ids = pa.array([digest(number) for number in range(images)])
    patterns = [
        {"pattern_id": digest(name, rank)[:12], "run_id": run_id, "method": "vigmm-parm", "category": name}
        | {"kind": "region", "rank": rank + 1, "confirmed": True, "frequency": random.random(), "q_value": 0.01}
        for name in names
        for rank in range(PATTERNS_A_CATEGORY)
    ]
    listed = {
        "run_id": pa.repeat(run_id, images),
        "image_id": image_ids,
        "path": [f"{names[label]}/{number}.jpg" for number, label in enumerate(labels)],
        "categories": [[names[label]] for label in labels],
        "is_reference": pa.repeat(False, images),
    }
    run = {"run_id": run_id, "source": "made up", "method": "vigmm-parm", "categories": names}
    with staging_folder(folder) as staging:
        staged, table = staging / run_id, pa.Table.from_pylist(patterns, schema.PATTERNS)
        write_table(staged / schema.RUN_FILE, pa.Table.from_pylist([run], schema.RUNS))
        write_table(staged / schema.PATTERNS_FILE, table)
        write_table(staged / schema.EXAMPLES_FILE, schema.EXAMPLES.empty_table())
        columns = {name: listed.get(name, pa.nulls(images)) for name in schema.IMAGES.names}
        write_table(staged / schema.IMAGES_FILE, pa.table(columns).cast(schema.IMAGES))
        for part, start in enumerate(range(0, images, IMAGES_A_FILE)):
            rows = np.arange(start, min(start + IMAGES_A_FILE, images))
            ranks = random.random((len(rows), PATTERNS_A_CATEGORY)).argsort()[:, :OCCURRENCES_AN_IMAGE]
            found = (labels[rows, None] * PATTERNS_A_CATEGORY + ranks).ravel()
            order = found.argsort(kind="stable")
            ids = table["pattern_id"].take(found[order]), image_ids.take(rows.repeat(OCCURRENCES_AN_IMAGE)[order])
            figures = random.random((5, len(found)), np.float32)
            write_table(schema.occurrences_file(staged, part), pa.table([*ids, *figures], schema=schema.OCCURRENCES))
        publish(staged, folder, run_id)


def measure_queries(data: Path, scratch: Path) -> None:
    folder = absolute(scratch / "large")
    write_catalog(folder, IMAGES, CATEGORIES)
    catalog = Catalog.open(folder)
    image, pattern = digest(IMAGES // 2), catalog.patterns(top=1)["pattern_id"][CATEGORIES // 2].as_py()
    statements = {
        "By image": f"SELECT * FROM occurrences WHERE image_id = '{image}'",
        "By pattern": f"SELECT * FROM occurrences WHERE pattern_id = '{pattern}'",
        "By pattern, with paths": f"FROM occurrences JOIN images USING (image_id) WHERE pattern_id = '{pattern}'",
        "Count by category": "SELECT category, count(*) FROM occurrences JOIN patterns USING (pattern_id) GROUP BY 1",
    }
    questions: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "`patterns`": (command("patterns", folder), catalog.patterns),
        "`patterns --top 1`": (command("patterns", folder, "--top", 1), partial(catalog.patterns, top=1)),
    }
    questions |= {
        name: (command("query", folder, sql), partial(catalog.query, sql)) for name, sql in statements.items()
    }
    count = catalog.query("SELECT count(*) FROM occurrences")[0][0].as_py()
    columns = f"{count:,} occurrences", "Whole command", "Call on an open catalog"
    print_rows(columns, ([name, *(f"{seconds(way, 3):.2f} s" for way in ways)] for name, ways in questions.items()))


def repeat_categories(catalog: Catalog, folder: UPath, times: int) -> None:
    """A mined catalog's best patterns, three examples of each, and its images, again and again under new names."""
    (run,) = catalog.runs
    best = "SEMI JOIN (FROM patterns WHERE rank = 1) USING (pattern_id)"
    ids = "pattern_id || n AS pattern_id", "image_id || n AS image_id"
    names = "[n || name FOR name IN categories] AS categories"
    place = "row_number() OVER (PARTITION BY pattern_id ORDER BY role = 'best' DESC, score DESC)"
    tables = {
        schema.IMAGES_FILE: (f"{ids[1]}, {names}", "images"),
        schema.PATTERNS_FILE: (
            f"{ids[0]}, n || category AS category",
            f"(SELECT * EXCLUDE (name, verdict) FROM patterns) {best}",
        ),
        schema.EXAMPLES_FILE: (", ".join(ids), f"examples {best} QUALIFY {place} <= 3"),
        schema.occurrences_file(folder, 0).name: (", ".join(ids), f"occurrences {best}"),
    }
    with staging_folder(folder) as staging:
        staged = staging / run.run_id
        write_table(staged / schema.RUN_FILE, pa.Table.from_pylist([run.row | {"categories": []}], schema.RUNS))
        for file, (renamed, rows) in tables.items():
            statement = f"SELECT t.* REPLACE ({renamed}) FROM (FROM {rows}) t, range(1000, {1000 + times}) copies(n)"
            write_table(staged / file, catalog.query(statement))
        publish(staged, folder, run.run_id)


def measure_browsing(data: Path, scratch: Path) -> None:
    from playwright.sync_api import sync_playwright

    birds = mining.mine(data / "cub12", scratch / "few")
    repeat_categories(birds, absolute(scratch / "many"), math.ceil(CATEGORIES / len(birds.categories())))
    overview = mining.write_report(scratch / "many", scratch / "pages")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def painted(action: Callable[[], object]) -> str:
            frame = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
            return f"{seconds(lambda: (action(), page.evaluate(frame))):.2f} s"

        opening = painted(partial(page.goto, overview.as_uri()))
        sorting = painted(partial(page.select_option, "#sort", "f1"))
        searching = painted(partial(page.fill, "#search", "bunting"))
        cards = page.locator(".cards > li").count()
    print_table(
        [{"Categories": f"{cards:,}", "Opening the overview": opening, "Sorting": sorting, "Searching": searching}]
    )


if __name__ == "__main__":
    run_parts(__doc__, {"queries": measure_queries, "browsing": measure_browsing})
