"""Stage 5: one scorer for all methods, on held-out images only."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from mining.catalog.schema import EXAMPLES_FILE, OCCURRENCES, PATTERNS, occurrences_file
from mining.execution.engine import Runner
from mining.io.digests import digest
from mining.io.storage import read_table, write_table
from mining.miners.base import Miner, take
from mining.pipeline.examples import choose_examples
from mining.pipeline.fitting import Fitted
from mining.pipeline.listing import Listing
from mining.pipeline.scanning import HitFile, Scan
from mining.validation import statistics

_IMAGES_A_FILE = 16_384


@dataclass(frozen=True)
class Scored:
    patterns: pa.Table
    too_few: dict[str, str]  # the categories with too few held-out images to confirm anything, and the counts


class _Part(NamedTuple):
    destination: UPath
    sources: Sequence[HitFile]
    images: pa.Table  # image_id, categories, counted and in_panel, from the first source's first row on


def score(
    run_id: str,
    method: str,
    fitted: Fitted,
    listing: Listing,
    scan: Scan,
    counted: np.ndarray,
    folder: UPath,
    runner: Runner,
) -> Scored:
    """Write the run's occurrences under `folder`, and judge its patterns by them."""
    categories = fitted.model.categories
    pattern_ids = [digest(run_id, index)[:12] for index in range(len(categories))]
    parts = _parts(listing, scan, scan.hit_files[method], counted, folder)
    work = partial(_write_and_tally, pattern_ids, categories)
    tallies, examples = zip(*runner.map(f"score {method}", work, parts, "tasks", "parts"), strict=True)
    hits, other_hits = np.sum(tallies, axis=0)
    write_table(folder / EXAMPLES_FILE, choose_examples(pa.concat_tables(examples)))

    sizes = _sizes(listing, scan, counted)
    images, others, share = np.array([sizes[name] for name in categories], float).reshape(-1, 3).T
    wide = np.array([name is None for name in categories], bool)
    frequency, other_rate = statistics.rate(hits, images), statistics.rate(other_hits, others)
    precision = statistics.precision(frequency, other_rate, share)
    low, high = statistics.wilson_interval(hits, images)
    p_value = np.where(
        wide, statistics.recurrence_p(hits, images), statistics.fisher_p(hits, images, other_hits, others)
    )
    q_value = statistics.q_values(p_value)
    figures = {
        "frequency": frequency,
        "frequency_low": low,
        "frequency_high": high,
        "precision": precision,
        "other_rate": other_rate,
        "f1": statistics.f1(frequency, precision),
        "held_out_images": images.astype(np.int64),
        "other_images": others.astype(np.int64),
        "q_value": q_value,
        "confirmed": statistics.confirmed(q_value, hits, images, other_hits * ~wide, others),
    }
    table = pa.Table.from_pylist(_described(run_id, method, fitted, pattern_ids), PATTERNS)
    for name, values in figures.items():
        table = table.set_column(PATTERNS.get_field_index(name), name, pa.array(values, from_pandas=True))
    return Scored(table, _too_few(categories, images, others, p_value))


def _described(run_id: str, method: str, fitted: Fitted, pattern_ids: list[str]) -> list[dict[str, object]]:
    model, ranks, rows = fitted.model, Counter[str | None](), []
    masks = {} if type(model.miner).pixel_mask is Miner.pixel_mask else {"pixel_mask": True}  # known without torch
    for index, (category, findings) in enumerate(zip(model.categories, fitted.findings, strict=True)):
        ranks[category] += 1
        description = model.miner.describe(take(model.detectors, index))
        identity = {"pattern_id": pattern_ids[index], "run_id": run_id, "method": method, "category": category}
        detector = {"kind": description.kind, "details": json.dumps(description.details | masks), "detector": index}
        rows.append(identity | detector | findings | {"rank": ranks[category], "threshold": model.thresholds[index]})
    return rows


def _sizes(listing: Listing, scan: Scan, counted: np.ndarray) -> dict[str | None, tuple[float, float, float]]:
    """Counted images in each category, those of the panel outside it, and the category's share of all compared."""
    panel, shares = np.count_nonzero(counted & scan.in_panel), listing.shares(counted)
    everywhere = np.count_nonzero(counted & ~listing.images["is_reference"].to_numpy())
    sizes: dict[str | None, tuple[Any, Any, float]] = {None: (everywhere, 0, np.nan)}
    for category, rows in listing.members.items():
        members = rows[counted[rows]]
        sizes[category] = len(members), panel - np.count_nonzero(scan.in_panel[members]), shares[category]
    return sizes


def _too_few(
    categories: list[str | None], images: np.ndarray, others: np.ndarray, p_value: np.ndarray
) -> dict[str, str]:
    """Where even a perfect pattern would have failed, given the run's other patterns."""
    passed = np.count_nonzero(statistics.q_values(p_value) <= statistics.FALSE_DISCOVERY_RATE)
    needed = statistics.FALSE_DISCOVERY_RATE * (passed + 1) / max(len(p_value), 1)
    best = statistics.fisher_p(images, images, np.zeros_like(others), others)
    return {
        name: f"{own:.0f} held-out images against {other:.0f} are too few to confirm a pattern"
        for name, own, other, p in zip(categories, images, others, best, strict=True)
        if name is not None and p > needed
    }


def _parts(listing: Listing, scan: Scan, files: list[HitFile], counted: np.ndarray, folder: UPath) -> list[_Part]:
    images = listing.images.select(["image_id", "categories", "is_reference"])
    images = images.append_column("counted", [counted]).append_column("in_panel", [scan.in_panel])
    groups: dict[int, list[HitFile]] = {}
    for file in files:
        groups.setdefault(file.start // _IMAGES_A_FILE, []).append(file)
    return [
        _Part(occurrences_file(folder, number), group, images.take(np.arange(group[0].start, group[-1].stop)))
        for number, group in groups.items()
    ]


def _write_and_tally(pattern_ids: list[str], categories: list[str | None], part: _Part) -> tuple[np.ndarray, pa.Table]:
    """For each pattern, the counted occurrences inside its category and in the panel outside it; and examples."""
    hits = pa.concat_tables(read_table(source.path) for source in part.sources)
    hits = hits.sort_by([("pattern", "ascending"), ("row", "ascending")])
    images = part.images.take(pc.subtract(hits["row"], part.sources[0].start)).combine_chunks()
    ids = [pa.array(pattern_ids, pa.string()).take(hits["pattern"]), images["image_id"]]
    occurrences = pa.table(ids + hits.select(OCCURRENCES.names[2:]).columns, schema=OCCURRENCES)
    write_table(part.destination, occurrences)

    category = pa.array(categories, pa.string()).take(hits["pattern"])
    hit_of_label = pc.list_parent_indices(images["categories"])
    same = pc.equal(pc.list_flatten(images["categories"]), category.take(hit_of_label))
    inside = pc.and_not(category.is_null(), images["is_reference"]).to_numpy().copy()
    inside[hit_of_label.filter(same).to_numpy()] = True
    pattern, counted, in_panel = hits["pattern"].to_numpy(), images["counted"].to_numpy(), images["in_panel"].to_numpy()
    masks = counted & inside, counted & in_panel & ~inside
    tally = np.stack([np.bincount(pattern[mask], minlength=len(pattern_ids)) for mask in masks])
    marked = occurrences.append_column("role", pc.if_else(inside, "typical", "elsewhere"))
    return tally, choose_examples(marked.append_column("heat", hits["heat"]).filter(masks[0] | masks[1]))
