"""Stage 3: miners turn the samples into detectors. They never see a `held_out` image."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from mining.errors import Failure, Outage
from mining.execution.engine import Runner
from mining.features.maps import FeatureSet
from mining.features.tokens import mean_token
from mining.io.digests import digest, seed_for
from mining.miners import LABEL_FREE
from mining.miners.base import Arrays, Miner, Sample, Task, concatenate, pattern_count
from mining.miners.model import Model
from mining.miners.ownership import ownership_maps, share_with_companions
from mining.miners.subject import alikeness, backdrop, prominence_maps
from mining.pipeline.auditing import MOST_EVERYWHERE, Audit
from mining.pipeline.resuming import Checkpoints, Result, arrays_digest
from mining.pipeline.sampling import Samples
from mining.selection import Selection, select
from mining.settings import Settings
from mining.targets import Target

_loading = threading.Lock()


@dataclass(frozen=True)
class Fitted:
    model: Model
    findings: list[dict[str, Any]]  # for each pattern, what the fit images showed: columns of the patterns table
    targets: list[Target]  # those that were fitted, even if they have no pattern
    failures: dict[str, Failure]  # by target
    images_are_alike: bool = False

    @cached_property
    def digest(self) -> str:
        """The same for the same detectors."""
        model, options = self.model, self.model.miner.options.model_dump(mode="json")
        return digest(
            options, arrays_digest(model.shared), arrays_digest(model.detectors), model.targets, self.findings
        )


@dataclass(frozen=True)
class _Negatives(Sample):
    """A target's share of the reference, whose features a worker loads once for all targets."""

    reference: Sample
    images: list[int]

    @staticmethod
    def of(reference: Sample, images: list[int]) -> "_Negatives":
        some = reference.subset(images)
        return _Negatives(some.files, some.categories, some.embedder, reference, images)

    @cached_property
    def features(self) -> FeatureSet:
        with _loading:
            return self.reference.features[self.images]

    def subset(self, images: Iterable[int]) -> Sample:
        return _Negatives.of(self.reference, [self.images[image] for image in images])


@dataclass(frozen=True)
class _Unit:
    """One call's work: a target, or one of its folds."""

    target: str
    positives: Sample
    negatives: list[int]  # indices into the reference
    share: float
    overlays: Sequence[np.ndarray]
    fold: int = 0
    fitted_folds: Sequence[Arrays] = ()


@dataclass(frozen=True)
class _Fitter:
    """What all units of one method have in common. It goes to each worker once."""

    method: str
    miner: Miner[Any]
    shared: Arrays
    framing: Arrays  # as `_prepare` gives it
    reference: Sample
    reference_overlays: Sequence[np.ndarray]
    settings: Settings
    checkpoints: Checkpoints
    _latest: dict[str, Sample] = field(default_factory=dict)

    def fit_fold(self, unit: _Unit) -> Arrays:
        """A target's folds start one after another, and share its features."""
        positives = self._latest.get(unit.target) or replace(unit.positives)
        self._latest.clear()
        self._latest[unit.target] = positives
        return self._resumed("fold", unit, lambda: (self.miner.fit(self._task(unit, positives)), None))[0]

    def finish(self, unit: _Unit) -> Selection:
        return Selection(*self._resumed("target", unit, partial(self._select, unit)))

    def _select(self, unit: _Unit) -> Result:
        task = self._task(unit, replace(unit.positives))  # a fresh sample, whose features are freed with the task
        if unit.negatives:
            task = self._with_places(task)
        candidates = self.miner.combine(task, list(unit.fitted_folds) or [self.miner.fit(task)])
        if not unit.negatives:  # there is nothing to choose by
            return candidates, [{} for _ in range(pattern_count(candidates))]
        chosen = select(self.miner, task, candidates, self.settings.selection)
        return chosen.detectors, chosen.findings

    def _with_places(self, task: Task) -> Task:
        """With the maps that this collection has a use for."""
        mean, rules = self.framing["mean"], self.settings.selection
        if self.framing["backdrop"] >= rules.least_backdrop:
            maps = prominence_maps(task.own.features, mean)
            task = replace(task, prominence=[each - rules.least_prominence for each in maps])
        if self.framing["companions"] >= rules.least_companions:
            task = replace(task, ownership=[each - rules.least_ownership for each in ownership_maps(task, mean)])
        return task

    @property
    def images_are_alike(self) -> bool:
        return bool(self.framing["alikeness"] >= self.settings.selection.least_alikeness)

    def _task(self, unit: _Unit, positives: Sample) -> Task:
        negatives = _Negatives.of(self.reference, unit.negatives)
        seed = seed_for(self.settings.seed, self.method, unit.target, unit.fold)
        # In a target that is half of all images, firing everywhere has a fine F1. Judge it as if it were rarer.
        share = min(unit.share, self.settings.selection.largest_share)
        overlays = [self.reference_overlays[image] for image in unit.negatives] if self.reference_overlays else []
        task = Task(unit.target, positives, negatives, share, self.shared, seed, unit.fold, unit.overlays, overlays)
        return replace(task, images_are_alike=self.images_are_alike)

    def _resumed(self, step: str, unit: _Unit, make: Callable[[], Result]) -> Result:
        inputs = unit.target, unit.fold, unit.share, unit.negatives, _key(unit.positives, unit.overlays)
        return self.checkpoints.also_from(step, *inputs).load_or_make(make)


def fit(
    method: str,
    miner: Miner[Any],
    targets: Sequence[Target],
    samples: Samples,
    audit: Audit | None,
    settings: Settings,
    checkpoints: Checkpoints,
    runner: Runner,
) -> Fitted:
    """The detectors of all targets. One that fails does not cost the others theirs."""
    if not targets[0].is_contrast and method not in LABEL_FREE:
        return Fitted(Model(miner, {}, {}, []), [], list(targets), {})
    checkpoints = checkpoints.also_from(method, miner.options.model_dump(mode="json"), settings.model_dump_json())
    prepare = partial(_prepare, miner, seed_for(settings.seed, method), checkpoints)
    [(shared, framing)] = runner.map(f"prepare {method}", prepare, [samples.overview(targets)], "actors", "samples")
    reference = samples.sample(samples.rows.reference)
    overlays = audit.boxes_in(samples.rows.reference) if audit else []
    checkpoints = checkpoints.also_from(arrays_digest(shared), arrays_digest(framing), _key(reference, overlays))
    fitter = _Fitter(method, miner, shared, framing, reference, overlays, settings, checkpoints)
    units = [_unit(target, samples, audit) for target in targets]

    # Without folds a target is fitted where it is finished, which saves loading its features twice.
    folds = [replace(unit, fold=fold) for unit in units for fold in range(miner.folds) if miner.folds > 1]
    results = runner.map(
        f"fit {method}", partial(_attempt, fitter.fit_fold), folds, miner.placement, if_lost=Failure.of
    )
    fitted_folds, failures = defaultdict(list), {}
    for unit, result in zip(folds, results, strict=True):
        if isinstance(result, Failure):
            failures[unit.target] = result
        else:
            fitted_folds[unit.target].append(result)

    title = f"{'combine' if folds else 'fit'} {method}"
    units = [replace(unit, fitted_folds=fitted_folds[unit.target]) for unit in units if unit.target not in failures]
    results = runner.map(title, partial(_attempt, fitter.finish), units, "actors", "categories", Failure.of)
    outcomes = {unit.target: result for unit, result in zip(units, results, strict=True)}
    failures |= {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Failure)}
    chosen = {name: outcome for name, outcome in outcomes.items() if not isinstance(outcome, Failure)}

    owners = [name for name, selection in chosen.items() for _ in selection.findings]
    findings = [finding for selection in chosen.values() for finding in selection.findings]
    scans_all = {target.name for target in targets} >= samples.population.members.keys()  # others are not embedded
    flagged = [index for index, finding in enumerate(findings) if scans_all and finding.get("likely_shortcut")]
    everywhere = sorted(flagged, key=lambda index: findings[index]["role"] != "mark")[:MOST_EVERYWHERE]
    model = Model(miner, shared, concatenate([each.detectors for each in chosen.values()]), owners, everywhere)
    return Fitted(
        model, findings, [target for target in targets if target.name in chosen], failures, fitter.images_are_alike
    )


def _unit(target: Target, samples: Samples, audit: Audit | None) -> _Unit:
    positives, negatives = (
        samples.rows.positives[target.name],
        np.flatnonzero(target.is_negative(samples.rows.reference)),
    )
    overlays = audit.boxes_in(positives) if audit else []
    return _Unit(target.name, samples.sample(positives), negatives.tolist(), samples.shares[target.name], overlays)


def _prepare(miner: Miner[Any], seed: int, checkpoints: Checkpoints, sample: Sample) -> tuple[Arrays, Arrays]:
    """What the miner's targets share; and the sample's "mean" token, "backdrop", "alikeness" and "companions"."""
    sample = replace(sample)  # a fresh one, whose features are freed on return

    def frame() -> Result:
        mean = mean_token(sample.features.grids)
        measures = {"backdrop": backdrop(sample.features, mean), "alikeness": alikeness(sample.features)}
        measures["companions"] = share_with_companions(sample.categories)
        return {"mean": mean} | {name: np.array(value) for name, value in measures.items()}, None

    shared, _ = checkpoints.also_from("prepare", _key(sample)).load_or_make(lambda: (miner.prepare(sample, seed), None))
    return shared, checkpoints.also_from("frame", _key(sample)).load_or_make(frame)[0]


def _attempt(step: Callable[[_Unit], Any], unit: _Unit) -> Any:
    """The step's result or a `Failure`. An outage or a full GPU is no fault of the target, and goes to the engine."""
    try:
        return step(unit)
    except (Outage, torch.OutOfMemoryError):
        raise
    except Exception as error:
        return Failure.of(error)


def _key(sample: Sample, overlays: Sequence[np.ndarray] = ()) -> str:
    hashes = [file.content_hash for file in sample.files]
    return digest(hashes, sample.categories, [boxes.tolist() for boxes in overlays])
