"""The audit of images that have no labels, or whose labels must not be used."""

from dataclasses import replace

import numpy as np

from mining.execution.engine import Runner
from mining.pipeline.auditing import Audit, audit
from mining.pipeline.sampling import SampleRows, Samples, sample_sizes
from mining.settings import Settings
from mining.targets import Target


def audit_blindly(samples: Samples, rows: np.ndarray, settings: Settings, runner: Runner) -> Audit:
    """These rows of the samples are searched for overlays in parts, each with the others as its reference."""
    options = settings.audit
    at_once = sample_sizes(settings.sample, samples.embedder.backbone.tokens)[0]
    parts = {str(number): part for number, part in enumerate(np.array_split(rows, max(-(-len(rows) // at_once), 2)))}
    targets = [Target(name, np.sort(part), np.ones(len(samples.population), bool)) for name, part in parts.items()]
    if len(rows) < 2 * options.fewest_images:
        options = options.model_copy(update={"overlays": False})
    audited = audit(replace(samples, rows=SampleRows(rows, rows, parts)), targets, options, runner)
    return replace(audited, samples=samples)
