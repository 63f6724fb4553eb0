"""What a job found, in a few lines."""

import json
from collections.abc import Iterator

from mining.catalog import Catalog
from mining.catalog.audit import UNSURE, Audit, audits_of
from mining.catalog.layout import StoredRun
from mining.io.names import some
from ray_jobs.cli.output import printable

_MOST_NAMED = 10
_MOST_FINDINGS = 5  # of a kind


def print_summary(catalog: Catalog) -> bool:
    """Gives whether the audit found anything."""
    audit = next(audit for audit in audits_of(catalog) if audit.covers(catalog.added[0]))
    lines = [*_images(catalog, catalog.added[0]), *(line for run in catalog.added for line in _patterns(catalog, run))]
    print("\n".join(map(printable, [*lines, *_audit(audit), f"Catalog: {catalog.location}"])))
    return bool(audit.findings)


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
    skipped = catalog.query("SELECT path, status FROM all_images WHERE run_id = ? AND status <> 'ok'", [run.run_id])
    if len(skipped):
        yield f"Skipped: {len(skipped):,} unreadable (the images table lists them all)"
        yield from (f"  {file['path']}: {file['status']}" for file in skipped[:_MOST_NAMED].to_pylist())


def _patterns(catalog: Catalog, run: StoredRun) -> Iterator[str]:
    patterns = catalog.query("SELECT category, confirmed FROM all_patterns WHERE run_id = ?", [run.run_id])
    confirmed = patterns.filter(patterns["confirmed"])
    categories = set(confirmed["category"].drop_null().to_pylist())
    where = f" in {len(categories):,} {'category' if len(categories) == 1 else 'categories'}" if categories else ""
    yield f"{run.row['method']}: {len(confirmed):,} of {len(patterns):,} patterns confirmed{where}"
    notes = json.loads(run.row["category_notes"])
    yield from (f"  {name}: {note}" for name, note in list(notes.items())[:_MOST_NAMED])
    if len(notes) > _MOST_NAMED:
        yield f"  Likewise: {some(list(notes)[_MOST_NAMED:], 50)}"
