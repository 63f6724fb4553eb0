"""Stage 3: miners turn the samples into detectors. They never see a `held_out` image."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mining.digests import seed_for
from mining.engine import Runner
from mining.miners.base import Arrays, Miner, Sample, Task, Unit, concatenate, pattern_count
from mining.miners.model import Model
from mining.selection import Selection, select
from mining.stages.embedding import Samples


@dataclass(frozen=True)
class Fitted:
    model: Model
    findings: list[dict[str, Any]]  # for each pattern, what the fit images showed: columns of the patterns table


@dataclass(frozen=True)
class _Bench:
    """What all units of one method have in common. It goes to each worker once."""

    method: str
    miner: Miner[Any]
    shared: Arrays
    reference: Sample
    shares: dict[str | None, float]
    seed: int

    def task(self, unit: Unit, own: Sample) -> Task:
        outside = [
            image
            for image, categories in enumerate(self.reference.categories)
            if unit.category is not None and unit.category not in categories
        ]
        seed = seed_for(self.seed, self.method, unit.category, unit.fold)
        share = self.shares.get(unit.category, 1.0)
        # A fresh `own`, so that the features that it loads are freed with the task.
        return Task(unit, replace(own), self.reference.subset(outside), share, self.shared, seed)


def fit(method: str, miner: Miner[Any], samples: Samples, seed: int, runner: Runner) -> Fitted:
    own: dict[Any, Sample] = {None: samples.collection} if miner.collection_wide else dict(samples.by_category)
    prepare = partial(_prepare, miner, seed_for(seed, method))
    [(_, shared)] = runner.engine.map(prepare, [samples.collection], miner.placement)
    bench = _Bench(method, miner, shared, samples.reference, samples.shares, seed)

    # A category of one unit is fitted where it is finished, which saves loading its features twice.
    split = [(unit, own[name]) for name in own if len(units := miner.units(name)) > 1 for unit in units]
    results = runner.map(f"fit {method}", partial(_fit_unit, bench), split, miner.placement)
    parts = defaultdict(list)
    for (unit, _), result in zip(split, results, strict=True):
        parts[unit.category].append(result)

    title = f"{'combine' if split else 'fit'} {method}"
    jobs = [(name, sample, parts[name]) for name, sample in own.items()]
    selections = runner.map(title, partial(_finish, bench), jobs, "actors", "categories")
    categories = [name for name, chosen in zip(own, selections, strict=True) for _ in chosen.findings]
    model = Model(miner, shared, concatenate([chosen.detectors for chosen in selections]), categories)
    return Fitted(model, [finding for chosen in selections for finding in chosen.findings])


def _prepare(miner: Miner[Any], seed: int, sample: Sample) -> Arrays:
    return miner.prepare(replace(sample), seed)


def _fit_unit(bench: _Bench, job: tuple[Unit, Sample]) -> Arrays:
    return bench.miner.fit(bench.task(*job))


def _finish(bench: _Bench, job: tuple[str | None, Sample, list[Arrays]]) -> Selection:
    category, own, parts = job
    task = bench.task(Unit(category), own)
    candidates = bench.miner.combine(task, parts or [bench.miner.fit(task)])
    if bench.miner.collection_wide:
        return Selection(candidates, [{} for _ in range(pattern_count(candidates))])
    return select(bench.miner, task, candidates)
