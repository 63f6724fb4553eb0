"""`evaluate`: every run of a catalog through the same sections."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mining.catalog import Catalog
from mining.detection.preflight import check_nodes
from mining.errors import InputError
from mining.evaluation.bag_of_grids import bag_of_grids
from mining.evaluation.classification import classification
from mining.evaluation.context import Context
from mining.evaluation.frequency_rate import frequency_rate
from mining.evaluation.joint_softmax import joint_softmax
from mining.evaluation.localisation import corloc, keypoints
from mining.evaluation.objects import objects
from mining.evaluation.proposals import proposals
from mining.evaluation.quality import pattern_quality
from mining.evaluation.streams import streams
from mining.execution.engine import Engine, Runner
from mining.execution.progress import Progress
from mining.miners import method_name

# Figures that can be written as JSON, or None for a run to which the section does not apply.
Section = Callable[[Context], Mapping[str, Any] | None]


SECTIONS: dict[str, Section] = {
    "quality": pattern_quality,
    "classification": classification,
    "frequency_rate": frequency_rate,
    "joint_softmax": joint_softmax,
    "objects": objects,
    "proposals": proposals,
    "bag_of_grids": bag_of_grids,
    "corloc": corloc,
    "keypoints": keypoints,
    "streams": streams,
}


def evaluate(
    catalog: Catalog | str | os.PathLike[str],
    *,
    method: str | None = None,
    section: str | Sequence[str] = (),
    images: str | os.PathLike[str] | None = None,
    device: str = "auto",
    engine: Engine | None = None,
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """For each of the catalog's newest runs: what it is, and the figures of each section that applies to it."""
    opened = Catalog.open(catalog)
    sections = _sections([section] if isinstance(section, str) else section)
    runs = [run for run in opened.runs if method in (None, "all") or run.row["method"] == method_name(method)]
    if not runs:
        raise InputError(f"{opened.location} has no {method or 'finished'} run to evaluate.")
    results, runner = [], Runner(engine, progress, device)
    with runner.computing():
        runner = check_nodes([], runner)
        for run in runs:
            context = Context(opened, run, runner, images)
            figures = {name: found for name in sections if (found := SECTIONS[name](context)) is not None}
            facts = {key: run.row[key] for key in ("run_id", "method", "source", "reference", "backbone")}
            results.append(facts | figures)
    return results


def _sections(typed: Sequence[str]) -> list[str]:
    wanted = {name.strip().lower().replace("-", "_") for name in typed}
    if unknown := wanted - set(SECTIONS):
        raise InputError(f"Unknown section {min(unknown)!r}. Choose from {', '.join(SECTIONS)}.")
    return [name for name in SECTIONS if name in wanted or not wanted]
