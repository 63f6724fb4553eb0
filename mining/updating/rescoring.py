"""The figures and the examples of a run's patterns from all hits, old and new, by the scorer of `mine`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from mining.catalog.layout import StoredRun
from mining.catalog.schema import EXAMPLES, EXAMPLES_FILE
from mining.detection.finding import as_instances
from mining.io.storage import read_table, write_table
from mining.pipeline.auditing import Findings
from mining.pipeline.fitting import Fitted
from mining.pipeline.scanning import HitFile
from mining.pipeline.scoring import IMAGES_A_FILE, score
from mining.updating.rescanning import RunDetectors, Scanner
from mining.validation.carriers import find_carriers
from mining.validation.evidence import HeldOut

_FIGURES = (
    *("frequency", "frequency_low", "frequency_high", "precision", "other_rate", "f1"),
    *("held_out_images", "other_images", "q_value", "confirmed"),
)


@dataclass(frozen=True)
class Rescored:
    patterns: pa.Table
    examples: pa.Table
    too_few: dict[str, str]  # the targets with too few held-out images to confirm anything, and the counts


def rescore(run: StoredRun, scanner: Scanner, hits: pa.Table, held_out: HeldOut, scratch: UPath) -> Rescored:
    """`hits` has every occurrence in the population."""
    detectors, population = scanner.detectors, scanner.difference.population
    model, files = detectors.model, []
    for start in range(0, len(population), IMAGES_A_FILE):
        files.append(HitFile(scratch / f"hits-{start}.parquet", start, min(start + IMAGES_A_FILE, len(population)), ""))
        write_table(files[-1].path, hits.filter((pc.field("row") >= start) & (pc.field("row") < files[-1].stop)))
    fitted = Fitted(model, [{} for _ in model.targets], detectors.targets, {})
    owners = [detectors.targets[owner].name for owner in detectors.owners[len(model) :]]
    p_values = _mark_p_values(detectors, hits, held_out.distinct, run.settings.audit.fewest_images)
    audited = Findings(detectors.checks, owners, [{"details": {}} for _ in owners], p_values)
    scored = score(run.run_id, run.row["method"], fitted, audited, population, files, held_out, scratch, scanner.runner)

    patterns = detectors.patterns
    for name in _FIGURES:
        patterns = patterns.set_column(patterns.schema.get_field_index(name), name, scored.patterns[name])
    examples = _with_heat(
        read_table(scratch / EXAMPLES_FILE).cast(EXAMPLES), run.newest(EXAMPLES_FILE) or EXAMPLES.empty_table()
    )
    return Rescored(patterns, _with_missing_heat(examples, scanner), scored.too_few)


def named_instances(hits: pa.Table, scanner: Scanner) -> pa.Table:
    """Rows of the instances table."""
    ids = scanner.detectors.patterns["pattern_id"], scanner.difference.population.images["image_id"]
    return as_instances(hits, ids[0].take(hits["pattern"]), ids[1].take(hits["row"]))


def _mark_p_values(detectors: RunDetectors, hits: pa.Table, independent: np.ndarray, fewest: int) -> list[float]:
    """For each check. A mark is tested on all images, as in `mine`. A style has NaN: held-out images test it."""
    first, checks = len(detectors.model), detectors.checks.checks
    p_values = np.full(len(checks), np.nan)
    is_mark = pc.equal(detectors.patterns["role"], "mark").to_numpy()[first:] if checks else np.zeros(0, bool)
    for mark in {checks[index] for index in np.flatnonzero(is_mark).tolist()}:
        same = np.flatnonzero([check == mark for check in checks])
        rows = hits["row"].to_numpy()[np.isin(hits["pattern"].to_numpy(), first + same)]
        carriers = find_carriers(detectors.targets, np.isin(np.arange(len(independent)), rows), independent, fewest)
        p_values[same] = [carriers.get(owner, 1.0) for owner in detectors.owners[first + same]]
    return p_values.tolist()


def _with_missing_heat(examples: pa.Table, scanner: Scanner) -> pa.Table:
    """Only examples have stored heat maps, so an earlier image that becomes one is looked at again."""
    mined = scanner.detectors.patterns["pattern_id"][: len(scanner.detectors.model)].combine_chunks()
    is_own = (pc.field("role") != "elsewhere") & pc.field("pattern_id").isin(mined)
    lacking = examples.filter(is_own & pc.field("heat").is_null())["image_id"].unique()
    rows = np.flatnonzero(pc.is_in(scanner.difference.population.images["image_id"], lacking))
    hits = scanner.mined_hits(rows, "examples")[1].filter(pc.field("instance") == 0)
    return _with_heat(examples, named_instances(hits, scanner).append_column("heat", hits["heat"]))


def _with_heat(examples: pa.Table, others: pa.Table) -> pa.Table:
    """An example without a heat map takes that of the same occurrence among `others`."""
    own, other = (pc.binary_join_element_wise(each["pattern_id"], each["image_id"], "/") for each in (examples, others))
    found = pc.if_else(examples["heat"].is_null(), pc.index_in(own, other.combine_chunks()), None).fill_null(-1)
    chosen = np.where(found.to_numpy() < 0, np.arange(len(examples)), len(examples) + found.to_numpy())
    maps = pa.chunked_array(
        [*examples["heat"].chunks, *others["heat"].cast(examples["heat"].type).chunks], examples["heat"].type
    )
    return examples.set_column(EXAMPLES.get_field_index("heat"), "heat", maps.take(chosen))
