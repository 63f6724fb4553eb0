"""Stage 3: miners turn the samples into detectors. They never see a `held_out` image."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mining.errors import Failure
from mining.execution.engine import Runner
from mining.features.maps import Derived, Features
from mining.io.digests import digest, seed_for
from mining.miners.base import Arrays, Miner, Sample, Task, Unit, concatenate, pattern_count
from mining.miners.model import Model
from mining.pipeline.embedding import Samples
from mining.pipeline.resuming import Checkpoints, Piece, arrays_digest
from mining.selection import Selection, select

_loading = threading.Lock()


@dataclass(frozen=True)
class Fitted:
    model: Model
    findings: list[dict[str, Any]]  # for each pattern, what the fit images showed: columns of the patterns table
    failures: dict[str | None, Failure]  # by category
    all_failed: bool


@dataclass(frozen=True)
class _Part(Sample):
    """Takes its features from the whole sample, which a worker loads once for all categories."""

    whole: Sample
    images: list[int]

    @staticmethod
    def of(whole: Sample, images: list[int]) -> "_Part":
        some = whole.subset(images)
        return _Part(some.files, some.categories, some.embedder, whole, images)

    @cached_property
    def features(self) -> Features:
        return self._all[self.images]

    def subset(self, images: Iterable[int]) -> Sample:
        return _Part.of(self.whole, [self.images[image] for image in images])

    def derived(self, derive: Callable[[np.ndarray, Arrays], Derived], shared: Arrays) -> tuple[Derived, list[int]]:
        return self._all.derived(derive, shared), self.images

    @property
    def _all(self) -> Features:
        with _loading:
            return self.whole.features


@dataclass(frozen=True)
class _Job:
    unit: Unit
    own: Sample
    share: float
    parts: Sequence[Arrays] = ()  # the results of the category's units, if it has several


@dataclass(frozen=True)
class _Bench:
    """What all units of one method have in common. It goes to each worker once."""

    method: str
    miner: Miner[Any]
    shared: Arrays
    reference: Sample
    seed: int
    checkpoints: Checkpoints
    _latest: dict[str | None, Sample] = field(default_factory=dict)

    def fit_unit(self, job: _Job) -> Arrays:
        """A category's units start one after another, and share its features."""
        own = self._latest.get(job.unit.category) or replace(job.own)
        self._latest.clear()
        self._latest[job.unit.category] = own
        return self._resumed("unit", job, lambda: (self.miner.fit(self._task(job, own)), None))[0]

    def finish(self, job: _Job) -> Selection:
        return Selection(*self._resumed("category", job, partial(self._select, job)))

    def _select(self, job: _Job) -> Piece:
        task = self._task(job, replace(job.own))  # a fresh sample, whose features are freed with the task
        candidates = self.miner.combine(task, list(job.parts) or [self.miner.fit(task)])
        if self.miner.collection_wide:
            return candidates, [{} for _ in range(pattern_count(candidates))]
        chosen = select(self.miner, task, candidates)
        return chosen.detectors, chosen.findings

    def _task(self, job: _Job, own: Sample) -> Task:
        unit = job.unit
        outside = [
            image
            for image, categories in enumerate(self.reference.categories)
            if unit.category is not None and unit.category not in categories
        ]
        reference = _Part.of(self.reference, outside)
        seed = seed_for(self.seed, self.method, unit.category, unit.fold)
        return Task(unit, own, reference, job.share, self.shared, seed)

    def _resumed(self, step: str, job: _Job, make: Callable[[], Piece]) -> Piece:
        return self.checkpoints.also_from(step, job.unit.category, job.unit.fold, job.share, _key(job.own)).piece(make)


def fit(
    method: str, miner: Miner[Any], samples: Samples, seed: int, checkpoints: Checkpoints, runner: Runner
) -> Fitted:
    own: dict[Any, Sample] = {None: samples.collection} if miner.collection_wide else dict(samples.by_category)
    checkpoints = checkpoints.also_from(method, miner.options.model_dump(mode="json"), seed)
    prepare = partial(_prepare, miner, seed_for(seed, method), checkpoints)
    [shared] = runner.map(f"prepare {method}", prepare, [samples.collection], miner.placement, "samples")
    checkpoints = checkpoints.also_from(arrays_digest(shared), _key(samples.reference))
    bench = _Bench(method, miner, shared, replace(samples.reference), seed, checkpoints)

    def job(unit: Unit, parts: Sequence[Arrays] = ()) -> _Job:
        return _Job(unit, own[unit.category], 1.0 if unit.category is None else samples.shares[unit.category], parts)

    # A category of one unit is fitted where it is finished, which saves loading its features twice.
    split = [job(unit) for name in own if len(units := miner.units(name)) > 1 for unit in units]
    results = runner.map(f"fit {method}", partial(_attempt, bench.fit_unit), split, miner.placement, if_lost=Failure.of)
    parts, failures = defaultdict(list), {}
    for done, result in zip(split, results, strict=True):
        if isinstance(result, Failure):
            failures[done.unit.category] = result
        else:
            parts[done.unit.category].append(result)

    title = f"{'combine' if split else 'fit'} {method}"
    jobs = [job(Unit(name), parts[name]) for name in own if name not in failures]
    results = runner.map(title, partial(_attempt, bench.finish), jobs, "actors", "categories", Failure.of)
    outcomes = {done.unit.category: result for done, result in zip(jobs, results, strict=True)}
    failures |= {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Failure)}
    chosen = {name: outcome for name, outcome in outcomes.items() if not isinstance(outcome, Failure)}

    categories = [name for name, selection in chosen.items() for _ in selection.findings]
    model = Model(miner, shared, concatenate([selection.detectors for selection in chosen.values()]), categories)
    findings = [finding for selection in chosen.values() for finding in selection.findings]
    return Fitted(model, findings, failures, all_failed=not chosen)


def _prepare(miner: Miner[Any], seed: int, checkpoints: Checkpoints, sample: Sample) -> Arrays:
    return checkpoints.also_from("prepare", _key(sample)).piece(lambda: (miner.prepare(replace(sample), seed), None))[0]


def _attempt(step: Callable[[_Job], Any], job: _Job) -> Any:
    """The step's result or a `Failure`: one category must not cost the others theirs."""
    try:
        return step(job)
    except Exception as error:
        return Failure.of(error)


def _key(sample: Sample) -> str:
    return digest([file.content_hash for file in sample.files], sample.categories)
