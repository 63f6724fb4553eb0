"""Candidates for the causes of a model's errors. Nothing here may depend on which images those are."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from upath import UPath

from mining.audit.checks import Check
from mining.audit.measures import MEASURES
from mining.audit.styles import BORDER, KINDS, Style, widest_ranges
from mining.catalog import Catalog, schema
from mining.catalog.layout import StoredRun
from mining.catalog.models import load_model
from mining.catalog.superseding import question
from mining.execution.engine import Runner
from mining.features.embedder import Embedder
from mining.features.maps import Features
from mining.features.passes import files_of, image_rows, measure_images
from mining.features.tokens import as_tensor, response_maps, stacked_tokens, whitened_tokens
from mining.geometry.regions import HALF_HEIGHT
from mining.io.outputs import CATALOG_MARKER
from mining.miners.base import Arrays, Miner, Sample, concatenate, pattern_count
from mining.miners.model import Model
from mining.pipeline.auditing import Audit
from mining.pipeline.resuming import Checkpoints, Result, arrays_digest
from mining.pipeline.sampling import Samples
from mining.pipeline.vocabulary import visual_words
from mining.settings import DEFAULT_METHOD, Settings
from mining.targets.errors import ANY_CLASS

_MOST_KNOWN = 512


@dataclass(frozen=True)
class Candidates:
    """The model's patterns, and then the audit's checks."""

    model: Model  # without thresholds: the visual words, and then the catalog's patterns
    known: list[dict[str, Any]]  # the rows of those in the patterns table
    checks: list[Check]  # a style with both ends open stands for its high values if `low` is 0, and else its low ones
    scores: np.ndarray  # [images, candidates]
    areas: np.ndarray  # [images, words]: the share of the image in which a word's response is half of its peak or more

    @property
    def words(self) -> int:
        return len(self.model) - len(self.known)

    @property
    def priors(self) -> np.ndarray:
        """Words, known patterns, marks and styles have equal shares, so the few marks need less evidence."""
        marks = sum(not isinstance(check, Style) for check in self.checks)
        counts = np.array([count for count in (self.words, len(self.known), marks, len(self.checks) - marks) if count])
        return np.repeat(1 / counts / len(counts), counts)

    @property
    def is_vague(self) -> np.ndarray:
        """Which have no box. A blue patch also makes an image bluer, and is the better answer."""
        return np.array([False] * len(self.model) + [isinstance(c, Style) and c != BORDER for c in self.checks])

    def check_at(self, candidate: int, threshold: float) -> Check:
        check = self.checks[candidate - len(self.model)]
        if not isinstance(check, Style) or check == BORDER:
            return check
        return check._replace(low=threshold) if check.low == 0 else check._replace(high=-threshold)


def propose(
    miner: Miner[Any],
    samples: Samples,
    audited: Audit,
    rows: np.ndarray,
    out: UPath,
    settings: Settings,
    runner: Runner,
) -> Candidates:
    """The candidates, with their scores in these rows. `out` is the catalog."""
    known, patterns = _known_patterns(out, samples, settings)
    find = partial(_vocabulary, miner, known.shared if known else None, settings)
    [(shared, words)] = runner.map("find words", find, [samples.sample(samples.rows.overview)], "actors", "samples")
    detectors = concatenate([words, known.detectors] if known else [words])
    model = Model(known.miner if known else miner, shared, detectors, [ANY_CLASS] * pattern_count(detectors))
    files = image_rows(samples.sample(rows).files)
    scores, areas = measure_images(
        "try words", partial(_scores, model, words["locator"]), samples.embedder, files, runner
    )
    checks = _checks(audited, rows)
    return Candidates(model, patterns, list(checks), np.column_stack([scores, *checks.values()]), areas)


def _vocabulary(miner: Miner[Any], shared: Arrays | None, settings: Settings, sample: Sample) -> tuple[Arrays, Arrays]:
    """What the detectors share, and a detector for each word. The feature cache keeps them for the next model."""
    sample = replace(sample)  # a fresh one, whose features are freed on return
    space = shared or miner.prepare(sample, settings.seed)

    def find() -> Result:
        tokens = stacked_tokens(sample.features, whitened_tokens, space)
        return {"words": visual_words(tokens, np.random.default_rng(settings.seed)).cpu().numpy()}, None

    inputs = "words", settings.seed, arrays_digest(space), [file.content_hash for file in sample.files]
    cached = Checkpoints.in_cache(sample.embedder.cache, sample.embedder.features_key).also_from(*inputs)
    words = cached.load_or_make(find)[0]["words"]
    zeros = np.zeros(len(words), np.float32)
    return space, {
        "locator": words,
        "readout": words,
        "intercept": zeros,
        "level": zeros + settings.selection.mark_box_level,  # a wider box of a background would hold the subject
    }


def _scores(model: Model, words: np.ndarray, embedder: Embedder, rows: pa.Table) -> Sequence[np.ndarray]:
    """Each image's scores, and the area of each word in it."""
    without_boxes = model.with_threshold(np.inf)

    def measure(batch: Features) -> list[np.ndarray]:
        maps = response_maps(as_tensor(words), batch.derived(whitened_tokens, model.shared))
        areas = (maps >= HALF_HEIGHT * maps.amax(dim=2, keepdim=True)).float().mean(dim=2)
        return [without_boxes.detect(batch).scores, areas.cpu().numpy()]

    return embedder.features(files_of(rows)).collect(measure)


def _known_patterns(out: UPath, samples: Samples, settings: Settings) -> tuple[Model | None, list[dict[str, Any]]]:
    """The confirmed patterns of these classes, and their rows: from the newest plain run on the same features."""

    def fits(run: StoredRun) -> bool:
        backbone, row = samples.embedder.backbone, run.row
        same_features = row["weights_digest"] == backbone.weights_digest and run.settings.backbone == settings.backbone
        same_views = json.loads(row.get("view_plan") or "{}") == backbone.plan.model_dump(mode="json")
        return row["method"] == DEFAULT_METHOD and same_features and same_views and not question(run)

    runs = Catalog(str(out)).runs if (out / CATALOG_MARKER).exists() else []
    for run in [run for run in reversed(runs) if fits(run)]:
        rows = [
            row
            for row in run.table(schema.PATTERNS_FILE).sort_by("rank").to_pylist()
            if row["confirmed"] and row["kind"] not in schema.AUDIT_KINDS
            if row["category"] in samples.population.members
        ][:_MOST_KNOWN]
        if rows:
            return load_model(run).subset([row["detector"] for row in rows]), rows
    return None, []


def _checks(audited: Audit, rows: np.ndarray) -> dict[Check, np.ndarray]:
    """Each overlay and style with its scores. An image has an overlay or a border, or has not."""
    seen, settings = audited.seen, audited.settings
    measures, checks = seen.measures[rows], dict[Check, np.ndarray]()
    for number, overlay in enumerate(audited.overlays):
        checks[number] = np.where(seen.scores[rows, number] >= overlay.threshold, 1, -np.inf)
    if settings.overlays:
        checks[BORDER] = np.where(BORDER.scores(measures) >= 0, 1, -np.inf)
    for name in (name for names in KINDS.values() for name in names if settings.styles):
        values = measures[:, MEASURES.index(name)]
        for widest in widest_ranges(name):  # its threshold is set later, from the signed values
            end, signed = (Style(name, low=0), values) if widest.high == np.inf else (Style(name, high=0), -values)
            checks[end] = np.where(widest.scores(measures) >= 0, signed, -np.inf)
    return {
        check: np.nan_to_num(scores, nan=-np.inf, neginf=-np.inf).astype(np.float32) for check, scores in checks.items()
    }
