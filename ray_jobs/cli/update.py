"""`update`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import mining
from mining.io.names import some
from ray_jobs.cli import choices, options
from ray_jobs.cli.output import print_json, printable

if TYPE_CHECKING:
    from mining.catalog import Catalog
    from mining.updating import Changes

_MOST_NAMED = 10


def update(
    catalog: options.CatalogPath,
    images: choices.Images = None,
    weights: choices.Weights = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
    engine: options.EngineName = None,
    address: options.Address = None,
) -> None:
    """Scan what is new or changed in a catalog's sources, with its stored patterns."""
    from mining.progress import ConsoleProgress
    from ray_jobs.connect import open_engine

    opened = mining.Catalog.open(catalog)  # a wrong path is refused before a cluster starts
    with open_engine(engine, address) as chosen:
        changed = mining.update(
            opened, images=images, weights=weights, device=device, engine=chosen, progress=ConsoleProgress()
        )
    if as_json:
        print_json(changed)
    else:
        print("\n".join(printable(line) for changes in changed for line in _lines(changes, opened)))


def _lines(changes: "Changes", catalog: "Catalog") -> Iterator[str]:
    counts = {name: len(getattr(changes, name)) for name in ("added", "changed", "relabelled", "removed")}
    images = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    yield f"{changes.method} on {changes.source}: {f'images {images}' if images else 'no new, changed or lost images'}"
    for title, names in (
        ("Skipped as unreadable", changes.unreadable),
        ("Not counted, since mining saw them or a relative", changes.seen_before),
        ("New categories, without patterns until they are mined", changes.new_categories),
    ):
        if names:
            yield f"  {title}: {some(names, 5)}"

    def named(pattern_id: str) -> str:
        row = catalog.pattern(pattern_id)
        return f"{pattern_id} ({row['name'] or row['kind']} of {row['category'] or 'the whole collection'})"

    for title, ids in ("Now confirmed", changes.now_confirmed), ("No longer confirmed", changes.no_longer_confirmed):
        if ids:
            yield f"  {title}: {', '.join(map(named, ids[:_MOST_NAMED]))}{_and_more(len(ids))}"
    if changes.drifted:
        yield f"  Clearly rarer or commoner in the new images{_and_more(len(changes.drifted))}:"
    for drift in changes.drifted[:_MOST_NAMED]:
        yield (
            f"    {named(drift.pattern_id)}: in {drift.new_hits:,} of {drift.new_images:,} new images, "
            f"and in {drift.earlier_hits:,} of {drift.earlier_images:,} before (q = {drift.q_value:.2g})"
        )


def _and_more(count: int) -> str:
    return f" (the first {_MOST_NAMED} of {count:,})" if count > _MOST_NAMED else ""
