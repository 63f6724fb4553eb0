"""What a job found, in a few lines."""

import json
from collections.abc import Iterator

from mining.catalog import Catalog
from mining.catalog.audit import UNSURE, Audit, audits_of
from mining.catalog.layout import StoredRun
from mining.catalog.superseding import question
from mining.catalog.views import IS_OUTLIER
from mining.io.names import some
from mining.targets.errors import ANY_CLASS
from ray_jobs.cli.output import printable

_MOST_NAMED = 10
_MOST_FINDINGS = 5  # of a kind
_BEST_EXAMPLE = """
    SELECT path, x, y, e.width, e.height FROM all_examples e JOIN all_images USING (image_id)
    WHERE pattern_id = ? AND run_id = ? AND role = 'best' ORDER BY score DESC, path LIMIT 1
"""


def print_summary(catalog: Catalog) -> bool:
    """Gives whether the audit found anything."""
    if "predictions" in question(run := catalog.added[0]):
        print(
            "\n".join(map(printable, [*_skipped(catalog, run), *_causes(catalog, run), f"Catalog: {catalog.location}"]))
        )
        return False
    audit = next(audit for audit in audits_of(catalog) if audit.covers(catalog.added[0]))
    lines = [*_images(catalog, catalog.added[0]), *(line for run in catalog.added for line in _patterns(catalog, run))]
    if "groups" in question(run):
        lines += _groups(catalog, run)
    print("\n".join(map(printable, [*lines, *_audit(audit), f"Catalog: {catalog.location}"])))
    return bool(audit.findings)


def _groups(catalog: Catalog, run: StoredRun) -> Iterator[str]:
    images = "FROM all_images WHERE run_id = ? AND status = 'ok'"
    counted = f"SELECT categories[1], count(*) {images} AND len(categories) > 0 GROUP BY ALL ORDER BY 1"
    sizes = catalog.query(counted, [run.run_id])[1].to_pylist()
    if sizes:
        yield f"Groups: {len(sizes):,}, of {some(f'{size:,}' for size in sizes)} images"
        yield "  They come from the same features as the patterns. So a confirmed pattern describes its group,"
        yield "  and does not show that the group is a real kind."
    else:
        yield "Groups: none found. The images have no labels and fall into no distinct groups, so none were compared."
        yield "  Put each category in a folder of its own, or use --method upm for the parts of one kind of object."
    outliers = catalog.query(f"SELECT path {images} AND {IS_OUTLIER} ORDER BY path", [run.run_id])[0].to_pylist()
    yield f"Outliers: {len(outliers):,} unlike the rest ({some(outliers, 5)})" if outliers else "Outliers: none found"


def _causes(catalog: Catalog, run: StoredRun) -> Iterator[str]:
    confirmed = "FROM all_patterns WHERE run_id = ? AND confirmed ORDER BY q_value, rank, f1 DESC"
    causes, notes = catalog.query(confirmed, [run.run_id]).to_pylist(), json.loads(run.row["category_notes"])
    yield "The model is" if causes else f"Nothing confirmed: {notes.pop(ANY_CLASS)}."
    for cause in causes:
        best = catalog.query(_BEST_EXAMPLE, [cause["pattern_id"], run.run_id]).to_pylist()
        place = " at x {x:.0f}, y {y:.0f}, {width:.0f} x {height:.0f} pixels" * (cause["kind"] != "style")
        example = "".join(f", as in {each['path']}{place.format(**each)}" for each in best)
        yield f"  {json.loads(cause['details'])['errors']['summary']} (q = {cause['q_value']:.2g}):"
        yield f"    pattern {cause['pattern_id']}, {cause['shortcut_reason'] or 'a region'}{example}"
    yield from _notes(notes, indent="")


def _audit(audit: Audit) -> Iterator[str]:
    yield "Audit:"
    for check in audit.checks:
        yield f"  {check.title}: {check.outcome}. {check.scope or ''}".rstrip()
        listed = [finding for finding in check.findings if finding.patterns]
        for finding in listed[:_MOST_FINDINGS]:
            counts = ", and ".join(filter(None, [finding.count, finding.count_elsewhere]))
            yield " ".join([f"    {counts}: {finding.description}.", *finding.caveats])
        if listed[_MOST_FINDINGS:]:
            yield f"    The report has all {len(listed):,}."
    if audit.unsure:
        yield f"  {UNSURE}: {some(audit.unsure)}."


def _images(catalog: Catalog, run: StoredRun) -> Iterator[str]:
    counts = "SELECT count_if(split = 'fit'), count_if(split = 'held_out'), count_if(counted)"
    found = catalog.query(f"{counts} FROM all_images WHERE run_id = ? AND status = 'ok'", [run.run_id])
    fit, held_out, counted = (int(column[0].as_py()) for column in found.columns)
    uncounted = f" ({counted:,} count: the rest are copies, or share a group)" if counted < held_out else ""
    yield f"Images: {fit:,} fit, {held_out:,} held out{uncounted}"
    yield from _skipped(catalog, run)


def _skipped(catalog: Catalog, run: StoredRun) -> Iterator[str]:
    skipped = catalog.query("SELECT path, status FROM all_images WHERE run_id = ? AND status <> 'ok'", [run.run_id])
    if len(skipped):
        yield f"Skipped: {len(skipped):,} unreadable (the images table lists them all)"
        yield from (f"  {file['path']}: {file['status']}" for file in skipped[:_MOST_NAMED].to_pylist())


def _patterns(catalog: Catalog, run: StoredRun) -> Iterator[str]:
    if "groups" in question(run) and not run.row["categories"] and run.row["audit"]:
        return  # nothing was mined, as the lines on groups say
    patterns = catalog.query("SELECT category, confirmed FROM all_patterns WHERE run_id = ?", [run.run_id])
    confirmed = patterns.filter(patterns["confirmed"])
    categories = set(confirmed["category"].drop_null().to_pylist())
    where = f" in {len(categories):,} {'category' if len(categories) == 1 else 'categories'}" if categories else ""
    yield f"{run.row['method']}: {len(confirmed):,} of {len(patterns):,} patterns confirmed{where}"
    yield from _notes(json.loads(run.row["category_notes"]), indent="  ")


def _notes(notes: dict[str, str], indent: str) -> Iterator[str]:
    yield from (f"{indent}{name}: {note}" for name, note in list(notes.items())[:_MOST_NAMED])
    if len(notes) > _MOST_NAMED:
        yield f"{indent}Likewise: {some(list(notes)[_MOST_NAMED:], 50)}"
