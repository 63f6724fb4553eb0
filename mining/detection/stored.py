"""Chosen patterns of a catalog, ready to meet images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.audit.checks import Checks
from mining.audit.looking import look
from mining.catalog import Catalog
from mining.catalog.models import load_checks, load_embedder, load_model
from mining.catalog.run_settings import stored_view_plan
from mining.catalog.schema import AUDIT_KINDS
from mining.collection import ImageFile
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.features.embedder import Embedder
from mining.features.passes import files_of, image_rows, measure_images
from mining.miners.model import Model


@dataclass(frozen=True)
class Detectors:
    """The runs of one backbone, which share a pass over the images."""

    embedder: Embedder
    models: dict[str, Model] = field(default_factory=dict)  # by run id
    rows: dict[str, np.ndarray] = field(default_factory=dict)  # of each model's patterns, in the chosen table


@dataclass(frozen=True)
class Chosen:
    """Rows of a patterns table, ready to meet images."""

    count: int
    groups: list[Detectors]
    audits: list[tuple[Checks, np.ndarray]]  # of each run that has some, with their rows in the table


def load_detectors(catalog: Catalog, patterns: pa.Table, weights: str | os.PathLike[str] | None = None) -> Chosen:
    """For rows of the patterns table. `weights` is where a run's own weights file lies now."""
    groups: dict[tuple[object, ...], Detectors] = {}
    audits, from_audit = [], np.isin(patterns["kind"].to_numpy(), AUDIT_KINDS)
    for run in catalog.all_runs:
        of_run = pc.equal(patterns["run_id"], run.run_id).to_numpy()
        if len(rows := np.flatnonzero(of_run & from_audit)):
            audits.append((load_checks(run, patterns.take(rows)), rows))
        if len(rows := np.flatnonzero(of_run & ~from_audit)):
            backbone = run.settings.backbone, stored_view_plan(run.row), run.row["weights_digest"]
            if backbone not in groups:
                groups[backbone] = Detectors(load_embedder(run, weights))
            subset = load_model(run).subset(patterns["detector"].take(rows).to_numpy())
            groups[backbone].models[run.run_id], groups[backbone].rows[run.run_id] = subset, rows
    return Chosen(len(patterns), list(groups.values()), audits)


def score_matrix(chosen: Chosen, files: Sequence[ImageFile], runner: Runner) -> np.ndarray:
    """[images, patterns]: the best response of every pattern in every image, above its threshold or not."""
    scores = np.zeros((len(files), chosen.count), np.float32)
    for group in chosen.groups if files else []:
        boxless = [model.with_threshold(np.inf) for model in group.models.values()]
        found = measure_images("score", partial(_scores, boxless), group.embedder, image_rows(files), runner)
        scores[:, np.concatenate(list(group.rows.values()))] = np.hstack(found)
    for checks, rows in chosen.audits if files else []:
        seen = look(files, checks.overlays, runner)
        for file, status in zip(files, seen.facts["status"].to_pylist(), strict=True):
            if status != "ok":
                raise InputError(f"Cannot read {file.path} in {file.root} ({status}).")
        scores[:, rows] = checks.scores(seen)
    return scores


def _scores(models: Sequence[Model], embedder: Embedder, rows: pa.Table) -> list[np.ndarray]:
    return embedder.features(files_of(rows)).collect(lambda batch: [model.detect(batch).scores for model in models])
