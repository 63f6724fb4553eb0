"""How quickly a large catalog answers: python benchmarks/catalog.py FOLDER [--millions 10] [--categories 2000]

Writes a made-up catalog into FOLDER, then times each question as a whole command and as a call on an open catalog.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
from upath import UPath

from mining.catalog import Catalog, schema
from mining.catalog.publish import publish, staging_folder
from mining.digests import digest
from mining.storage import absolute, write_table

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


def best_seconds(work: Callable[[], object]) -> dict[str, float]:
    """The best of three, by the clock and by the processor time of all threads and children."""

    def used() -> np.ndarray:
        spent = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return np.array([time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in spent)])

    tries = []
    for _ in range(3):
        before = used()
        work()
        tries.append(used() - before)
    return dict(zip(("clock", "processor"), np.min(tries, axis=0).round(2).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("--millions", type=float, default=10)
    parser.add_argument("--categories", type=int, default=2000)
    arguments = parser.parse_args()
    images = round(arguments.millions * 1e6 / OCCURRENCES_AN_IMAGE)
    if not arguments.folder.exists():
        write_catalog(arguments.folder, images, arguments.categories)

    catalog = Catalog.open(arguments.folder)
    image, pattern = digest(images // 2), catalog.patterns(top=1)["pattern_id"][arguments.categories // 2].as_py()
    statements = {
        "by image": f"SELECT * FROM occurrences WHERE image_id = '{image}'",
        "by pattern": f"SELECT * FROM occurrences WHERE pattern_id = '{pattern}'",
        "by pattern, with paths": f"FROM occurrences JOIN images USING (image_id) WHERE pattern_id = '{pattern}'",
        "count by category": "SELECT category, count(*) FROM occurrences JOIN patterns USING (pattern_id) GROUP BY 1",
    }
    questions: dict[str, tuple[list[str], Callable[[], object]]] = {
        "patterns": (["patterns"], catalog.patterns),
        "patterns --top 1": (["patterns", "--top", "1"], partial(catalog.patterns, top=1)),
    }
    questions |= {name: (["query", sql], partial(catalog.query, sql)) for name, sql in statements.items()}
    print(f"{catalog.query('SELECT count(*) FROM occurrences')[0][0].as_py():,} occurrences, {os.cpu_count()} cores")
    for name, ((command, *rest), call) in questions.items():
        line = [sys.executable, "-m", "ray_jobs", command, str(arguments.folder), *rest]
        whole = best_seconds(partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL))
        print(json.dumps({"question": name, "command": whole, "call": best_seconds(call)}), flush=True)


if __name__ == "__main__":
    main()
