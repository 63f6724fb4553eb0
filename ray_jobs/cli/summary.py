"""What a job found, in a few lines."""

import json
from collections.abc import Iterator

from mining.catalog import Catalog
from mining.catalog.layout import StoredRun
from mining.io.names import some
from ray_jobs.cli.output import printable

_MOST_NAMED = 10


def print_summary(catalog: Catalog) -> None:
    lines = [*_images(catalog, catalog.added[0]), *(line for run in catalog.added for line in _patterns(catalog, run))]
    print("\n".join(map(printable, [*lines, f"Catalog: {catalog.location}"])))


def _images(catalog: Catalog, run: StoredRun) -> Iterator[str]:
    counts = "SELECT count_if(split = 'fit'), count_if(split = 'held_out'), count_if(counted)"
    found = catalog.query(f"{counts} FROM all_images WHERE run_id = ? AND status = 'ok'", [run.run_id])
    fit, held_out, counted = (int(column[0].as_py()) for column in found.columns)
    uncounted = f" ({counted:,} count: the rest are copies, or share a group)" if counted < held_out else ""
    yield f"Images: {fit:,} fit, {held_out:,} held out{uncounted}"
    pairs = "SELECT count(*), count_if(split <> other_split) FROM copies JOIN all_runs USING (run_id) WHERE source = ?"
    copies, across = (int(column[0].as_py() or 0) for column in catalog.query(pairs, [run.row["source"]]).columns)
    if copies:
        yield f"Copies: {copies:,} pairs show the same picture, {across:,} of them across the split (the copies table)"
    skipped = catalog.query("SELECT path, status FROM all_images WHERE run_id = ? AND status <> 'ok'", [run.run_id])
    if len(skipped):
        yield f"Skipped: {len(skipped):,} unreadable (the images table lists them all)"
        yield from (f"  {file['path']}: {file['status']}" for file in skipped[:_MOST_NAMED].to_pylist())


def _patterns(catalog: Catalog, run: StoredRun) -> Iterator[str]:
    patterns = catalog.query(
        "SELECT category, confirmed, likely_shortcut FROM all_patterns WHERE run_id = ?", [run.run_id]
    )
    confirmed = patterns.filter(patterns["confirmed"])
    categories = set(confirmed["category"].drop_null().to_pylist())
    where = f" in {len(categories):,} {'category' if len(categories) == 1 else 'categories'}" if categories else ""
    yield f"{run.row['method']}: {len(confirmed):,} of {len(patterns):,} patterns confirmed{where}"
    if shortcuts := confirmed.filter(confirmed["likely_shortcut"])["category"].unique().to_pylist():
        yield f"  Likely shortcuts in: {some(shortcuts)}"
    notes = json.loads(run.row["category_notes"])
    yield from (f"  {name}: {note}" for name, note in list(notes.items())[:_MOST_NAMED])
    if len(notes) > _MOST_NAMED:
        yield f"  Likewise: {some(list(notes)[_MOST_NAMED:], 50)}"
