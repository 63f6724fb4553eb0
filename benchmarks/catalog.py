"""How quickly a large made-up catalog answers, the report of 5,000 categories, and the cost of `update`.

Usage: python -m benchmarks.catalog DATA [--parts queries browsing updating]

Times are by the clock unless they say CPU, and those of commands that take seconds are the best of three.
`browsing` needs Chromium.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
from upath import UPath

import mining
from benchmarks.parts import run_parts
from benchmarks.scale import draw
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
MINED_CATEGORIES, REPORTED_CATEGORIES = 50, 5000
TINY = {"backbone": "resnet18.a1_in1k", "layer": "layer1", "image_size": 32}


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
    """A mined catalog's patterns, boxes and images, again and again under new names."""
    (run,) = catalog.runs
    ids = "pattern_id || n AS pattern_id", "image_id || n AS image_id"
    tables = {
        schema.IMAGES_FILE: (f"{ids[1]}, [n || name FOR name IN categories] AS categories", "images"),
        schema.PATTERNS_FILE: (
            f"{ids[0]}, n || category AS category",
            "(SELECT * EXCLUDE (name, verdict) FROM patterns)",
        ),
        schema.EXAMPLES_FILE: (", ".join(ids), "examples"),
        schema.occurrences_file(folder, 0).name: (", ".join(ids), "occurrences"),
        schema.instances_file(folder, 0).name: (", ".join(ids), "instances"),
    }
    names = [f"{1000 + number}{name}" for number in range(times) for name in run.row["categories"]]
    with staging_folder(folder) as staging:
        staged = staging / run.run_id
        write_table(staged / schema.RUN_FILE, pa.Table.from_pylist([run.row | {"categories": names}], schema.RUNS))
        for file, (renamed, rows) in tables.items():
            statement = f"SELECT t.* REPLACE ({renamed}) FROM (FROM {rows}) t, range(1000, {1000 + times}) copies(n)"
            write_table(staged / file, catalog.query(statement))
        publish(staged, folder, run.run_id)


def cpu_seconds(action: Callable[[], object]) -> float:
    started = time.process_time()
    action()
    return time.process_time() - started


def measure_browsing(data: Path, scratch: Path) -> None:
    """The report of 5,000 categories: 50 that were mined, a hundred times over."""
    draw(scratch / "drawn", MINED_CATEGORIES, 30)
    mining.mine(scratch / "drawn", scratch / "warm", category="0000", **TINY)  # so that imports are not counted
    mined = cpu_seconds(partial(mining.mine, scratch / "drawn", scratch / "few", **TINY))
    times = REPORTED_CATEGORIES // MINED_CATEGORIES
    repeat_categories(Catalog(scratch / "few"), absolute(scratch / "many"), times)
    written = cpu_seconds(partial(mining.write_report, scratch / "many", scratch / "pages"))
    files = [file.stat().st_size for file in (scratch / "pages").rglob("*") if file.is_file()]
    costs = {"Patterns": f"{len(Catalog(scratch / 'many').patterns()):,}", "Files": f"{len(files):,}"}
    costs |= {"MB": f"{sum(files) / 1e6:.0f}", "`report`, CPU s": f"{written:.0f}"}
    print_table([costs | {f"`mine` of {MINED_CATEGORIES}, times {times}": f"{mined * times:.0f}"}])
    print_table([browsing_times(scratch / "pages/index.html")])


def browser_cpu() -> dict[int, float]:
    """Seconds so far, by process id."""
    used = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "chrom" in process.name():
                used[process.pid] = sum(process.cpu_times()[:2])
    return used


def browsing_times(overview: Path) -> dict[str, str]:
    """Until the page is complete and painted: by the clock, and as the CPU time of all of the browser's processes."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def painted(action: Callable[[], object]) -> str:
            frame = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
            ready = "document.querySelector('main:not([aria-busy], :has(.cards > :empty))')"
            before = browser_cpu()
            waited = seconds(lambda: (action(), page.wait_for_function(ready), page.evaluate(frame)))
            used = sum(now - before.get(process, 0) for process, now in browser_cpu().items())
            page.wait_for_timeout(1000)  # pictures that are still loading belong to no later step
            return f"{waited:.2f} s ({used:.2f} CPU)"

        page.goto(overview.with_name("report.css").as_uri())  # so that the browser's own start is not counted
        page.wait_for_timeout(3000)
        times = {"Overview": painted(partial(page.goto, overview.as_uri()))}
        times["Sorting"] = painted(partial(page.select_option, "#sort", "f1"))
        times["Searching"] = painted(partial(page.fill, "#search", "104"))
        for name, link in ("Category", ".cards a"), ("Pattern", ".rows h2 a"), ("Image", "a.tile"):
            times[name] = painted(partial(page.goto, page.locator(link).first.evaluate("link => link.href")))
    return times


def updating_costs(photos: Path, options: dict[str, Any]) -> dict[str, str]:
    """CPU seconds of `mine` without 60 of the images, and of two updates that add 30 each. The cache starts empty."""
    home, files = photos.parent, sorted(photos.glob("*/*"), key=lambda file: digest(file.parts[-2:]))
    aside = [file.rename(home / str(number)) for number, file in enumerate(files[:60])]
    with mock.patch.dict(os.environ, FIELDMARK_CACHE=str(home / "cache")):
        costs = {"`mine`": cpu_seconds(partial(mining.mine, photos, home / "catalog", **options))}
        for name, added in ("First update", range(30)), ("Second", range(30, 60)), ("Nothing new", range(0)):
            for number in added:
                aside[number].rename(files[number])
            costs[name] = cpu_seconds(partial(mining.update, home / "catalog"))
    return {"Images": f"{len(files):,} {home.name}"} | {name: f"{cost:.1f}" for name, cost in costs.items()}


def measure_updating(data: Path, scratch: Path) -> None:
    """Four species of birds with the defaults, and drawn images with a backbone that costs next to nothing."""
    for species in sorted((data / "cub12/images").iterdir())[:4]:
        (folder := scratch / "birds/images" / species.name).mkdir(parents=True)
        for file in species.iterdir():
            shutil.copyfile(file, folder / file.name)
    rows = [updating_costs(scratch / "birds/images", {})]
    for count in 250, 2500:
        draw(photos := scratch / str(count) / "drawn/images", 4, count)
        rows.append(updating_costs(photos, TINY))
    print_table(rows)


if __name__ == "__main__":
    run_parts(__doc__, {"queries": measure_queries, "browsing": measure_browsing, "updating": measure_updating})
