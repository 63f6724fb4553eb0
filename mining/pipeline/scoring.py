"""Stage 5: one scorer for all methods, on held-out images only."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from upath import UPath

from mining.catalog import schema
from mining.detection.finding import as_instances
from mining.execution.engine import Runner
from mining.io.digests import digest
from mining.io.storage import read_table, write_table
from mining.miners.base import Miner, take
from mining.pipeline.auditing import MOST_EVERYWHERE, Findings
from mining.pipeline.examples import choose_examples
from mining.pipeline.fitting import Fitted
from mining.pipeline.scanning import HitFile
from mining.targets import Population, Target
from mining.targets.target import category_of, count_sides
from mining.validation import statistics
from mining.validation.evidence import HeldOut
from mining.validation.figures import Counts, pattern_figures, too_few_to_confirm
from mining.validation.stratified import Compared, compare_within

IMAGES_A_FILE = 16_384


@dataclass(frozen=True)
class Scored:
    patterns: pa.Table
    too_few: dict[str, str]  # the targets with too few held-out images to confirm anything, and the counts


class _Part(NamedTuple):
    """A range of rows, whose instances go into one file."""

    number: int
    sources: Sequence[HitFile]
    images: pa.Table  # image_id, counted and in_panel, from the first source's first row on
    audit_hits: pa.Table


def score(
    run_id: str,
    method: str,
    fitted: Fitted,
    audited: Findings,
    population: Population,
    hit_files: Sequence[HitFile],
    held_out: HeldOut,
    folder: UPath,
    runner: Runner,
) -> Scored:
    """Write the run's instances, occurrences and examples under `folder`, and judge its patterns by them."""
    targets = [held_out.independent(target) for target in fitted.targets]
    numbers = {target.name: number for number, target in enumerate(targets)}
    owners = np.array([numbers[name] for name in [*fitted.model.targets, *audited.targets]], np.intp)
    pattern_ids = [digest(run_id, index)[:12] for index in range(len(owners))]
    work = partial(_write_and_tally, folder, pattern_ids, owners, targets)
    renumbered = pc.add(audited.hits["pattern"], pa.scalar(len(fitted.model), pa.int32()))
    parts = _parts(population, hit_files, audited.hits.set_column(0, "pattern", renumbered), held_out)
    tallies, examples, pairs = zip(*runner.map(f"score {method}", work, parts, "tasks", "parts"), strict=True)
    write_table(folder / schema.EXAMPLES_FILE, choose_examples(pa.concat_tables(examples)))

    hits, other_hits = np.sum(tallies, axis=0)
    positives, all_negatives = count_sides(targets, held_out.counted)
    negatives = count_sides(targets, held_out.counted & held_out.in_panel)[1]
    is_contrast = np.array([target.is_contrast for target in targets])
    share = statistics.rate(positives, positives + all_negatives)
    counts = Counts(hits, positives[owners], other_hits, negatives[owners], share[owners], is_contrast[owners])
    tested, within = np.append(np.full(len(fitted.model), np.nan), audited.p_values), None
    if targets[0].strata is not None:
        within = _within_strata(targets, owners, np.concatenate(pairs, axis=1), ~np.isnan(tested), held_out)
    figures = pattern_figures(counts, tested, within)
    table = pa.Table.from_pylist(_described(run_id, method, fitted, audited, pattern_ids), schema.PATTERNS)
    for name, values in figures.items():
        table = table.set_column(schema.PATTERNS.get_field_index(name), name, pa.array(values, from_pandas=True))
    hopeless = np.flatnonzero(too_few_to_confirm(positives, negatives, is_contrast, figures["q_value"]))
    return Scored(
        table, {targets[i].name: _too_few(targets[i], positives[i], negatives[i], held_out) for i in hopeless}
    )


def _within_strata(
    targets: Sequence[Target], owners: np.ndarray, pairs: np.ndarray, is_mark: np.ndarray, held_out: HeldOut
) -> Compared:
    """`pairs` are the pattern and the row of each occurrence. As without strata, a mark's fit images count too."""
    found = sparse.csr_array((np.ones(pairs.shape[1], np.int64), tuple(pairs)), (len(owners), len(held_out.counted)))
    compared = compare_within(targets, owners, found, held_out.counted, held_out.counted & held_out.in_panel)
    # Only the first of very many marks are looked for outside the panel.
    marks = np.flatnonzero(is_mark)[:MOST_EVERYWHERE]
    of_marks = compare_within(targets, owners[marks], found[marks], held_out.distinct, held_out.distinct)
    compared.p_value[marks], compared.rate_ratio[marks] = of_marks
    return compared


def _too_few(target: Target, positives: int, negatives: int, held_out: HeldOut) -> str:
    listed = np.count_nonzero(held_out.is_held_out[target.positives])
    rest = f" of {listed} (the rest are copies, share a group or cannot be read)" if positives < listed else ""
    against = f" against {negatives}" if target.is_contrast else ""
    return f"{positives} independent held-out images{rest}{against} are too few to confirm a pattern"


def _described(
    run_id: str, method: str, fitted: Fitted, audited: Findings, pattern_ids: list[str]
) -> list[dict[str, object]]:
    """The columns of the patterns table that need no held-out image."""
    ranks, rows = Counter[str](), []
    targets, columns = [*fitted.model.targets, *audited.targets], [*_mined_columns(fitted), *audited.columns]
    for index, (target, own) in enumerate(zip(targets, columns, strict=True)):
        ranks[target] += 1
        identity = {"pattern_id": pattern_ids[index], "run_id": run_id, "method": method, "detector": index}
        standing = {"category": category_of(target), "rank": ranks[target], "role": "subject"}
        rows.append(identity | standing | own | {"details": json.dumps(own["details"])})
    return rows


def _mined_columns(fitted: Fitted) -> Iterator[dict[str, Any]]:
    model = fitted.model
    masks = {} if type(model.miner).pixel_mask is Miner.pixel_mask else {"pixel_mask": True}  # known without torch
    for index, findings in enumerate(fitted.findings):
        description = model.miner.describe(take(model.detectors, index))
        is_partial = findings.get("likely_shortcut") and index not in model.everywhere
        details = description.details | masks | ({"partial": True} if is_partial else {})
        yield {"kind": description.kind, "details": details, "threshold": model.thresholds[index]} | findings


def _parts(population: Population, files: Sequence[HitFile], audit_hits: pa.Table, held_out: HeldOut) -> list[_Part]:
    images = pa.table(
        {"image_id": population.images["image_id"], "counted": held_out.counted, "in_panel": held_out.in_panel}
    )
    groups: dict[int, list[HitFile]] = {}
    for file in files:
        groups.setdefault(file.start // IMAGES_A_FILE, []).append(file)
    parts = []
    for number, group in groups.items():
        start, stop = group[0].start, group[-1].stop
        own_hits = audit_hits.filter((pc.field("row") >= start) & (pc.field("row") < stop))
        parts.append(_Part(number, group, images.take(np.arange(start, stop)), own_hits))
    return parts


def _write_and_tally(
    folder: UPath, pattern_ids: list[str], owners: np.ndarray, targets: Sequence[Target], part: _Part
) -> tuple[np.ndarray, pa.Table, np.ndarray]:
    """[2, patterns]: the counted positives, and the counted negatives in the panel, that have each; and examples.

    Last, if there are strata, the pattern and the row of each occurrence: [2, occurrences].
    """
    hits = pa.concat_tables([part.audit_hits, *(read_table(source.path) for source in part.sources)])
    hits = hits.sort_by([("pattern", "ascending"), ("row", "ascending"), ("instance", "ascending")])
    images = part.images.take(pc.subtract(hits["row"], part.sources[0].start))
    instances = as_instances(hits, pa.array(pattern_ids, pa.string()).take(hits["pattern"]), images["image_id"])
    write_table(schema.instances_file(folder, part.number), instances)

    is_best = pc.equal(hits["instance"], 0)  # statistics count images
    hits, images, occurrences = (
        hits.filter(is_best),
        images.filter(is_best),
        instances.filter(is_best).drop_columns("instance"),
    )
    write_table(schema.occurrences_file(folder, part.number), occurrences)

    pattern = hits["pattern"].to_numpy()
    positive, negative = _sides(targets, owners[pattern], hits["row"].to_numpy()) & images["counted"].to_numpy()
    negative &= images["in_panel"].to_numpy()
    tally = np.stack([np.bincount(pattern[side], minlength=len(pattern_ids)) for side in (positive, negative)])
    marked = occurrences.append_column("role", pc.if_else(positive, "typical", "elsewhere"))
    examples = choose_examples(marked.append_column("heat", hits["heat"]).filter(positive | negative))
    pairs = np.zeros((2, 0)) if targets[0].strata is None else np.stack([pattern, hits["row"].to_numpy()])
    return tally, examples, pairs.astype(np.int32)


def _sides(targets: Sequence[Target], owners: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[2, hits]: whether each row is a positive, and a negative, of its owner among the targets."""
    sides, order = np.zeros((2, len(rows)), bool), np.argsort(owners, kind="stable")
    numbers, starts = np.unique(owners[order], return_index=True)
    for number, hits in zip(numbers, np.split(order, starts[1:]), strict=False):
        sides[:, hits] = targets[number].is_positive(rows[hits]), targets[number].is_negative(rows[hits])
    return sides
