"""The main job: sample, audit, fit, scan, score, publish. All methods share every pass over the images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
from upath import UPath

from mining.catalog.publish import publish, resume_folder, staging_folder
from mining.detection.preflight import preflight
from mining.errors import Failure, InputError
from mining.execution.engine import Runner
from mining.execution.stopwatch import Stopwatch
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.io.digests import digest
from mining.io.storage import remove_folder, write_whole
from mining.miners import LABEL_FREE, create_miner
from mining.miners.base import Miner
from mining.pipeline.attributes import with_exif
from mining.pipeline.auditing import Audit, Findings, audit
from mining.pipeline.blind_audit import audit_blindly
from mining.pipeline.fitting import Fitted, fit
from mining.pipeline.grouping import with_groups
from mining.pipeline.labels import doubtful_labels
from mining.pipeline.recording import Record
from mining.pipeline.resolution import finer_samples
from mining.pipeline.resuming import Checkpoints
from mining.pipeline.sampling import Samples, draw_samples, minable
from mining.pipeline.scanning import scan
from mining.pipeline.scoring import score
from mining.settings import Settings
from mining.targets import Population, Target, category_targets, collection_target
from mining.targets.target import category_of, eligible_for_any
from mining.validation.evidence import HeldOut
from mining.validation.families import find_families, held_out_side


@dataclass
class Job:
    population: Population
    out: UPath
    methods: Sequence[str]
    settings: Settings
    runner: Runner
    watch: Stopwatch
    _tuned_files: list[UPath] = field(default_factory=list)

    def run(self) -> tuple[list[str], dict[tuple[str, str | None], Failure]]:
        """Publish one run a method. Gives their ids, and what failed, by method and category."""
        if self.settings.finetune and len(self.population.members) + (self.population.other is not None) < 2:
            source = self.population.collection.source
            raise InputError(f"--finetune learns to tell categories apart, and {source} has too few.")
        finds_groups = self.settings.question.groups
        for method in self._miners:  # mistakes are refused before a model loads
            if not finds_groups:
                self._targets_of(method)
        with staging_folder(self.out) as staging:
            embedder = self._load_backbone(staging)
            if finds_groups:
                self.population = with_groups(self.population, embedder, self.settings.seed, self.runner)
            targets = {method: self._targets_of(method) for method in self._miners}
            samples = self._sample(targets, embedder, staging)
            audited = self._audit(samples)
            attempts = {method: self._fit(method, audited, targets[method], samples) for method in targets}
            if finer := self._look_closer(attempts, samples, audited):
                samples, self.settings = finer, self._settings_for(finer)
                attempts = {method: self._fit(method, audited, targets[method], samples) for method in targets}
            failures = {(m, category_of(name)): why for m in attempts for name, why in attempts[m].failures.items()}
            if not (fitted := {method: attempt for method, attempt in attempts.items() if attempt.targets}):
                return [], failures
            records = self._scan(samples, fitted, audited, staging)
            run_ids = [self._publish(m, fitted[m], targets[m], samples, records[m], staging) for m in fitted]
            if not failures:
                remove_folder(self._resume_folder)
        return run_ids, failures

    @cached_property
    def _miners(self) -> dict[str, Miner[Any]]:
        return {method: create_miner(method, self.settings.methods.get(method)) for method in self.methods}

    @cached_property
    def _categories(self) -> list[Target]:
        return category_targets(self.population)

    @cached_property
    def _resume_folder(self) -> UPath:
        asked = self.population.collection.source, self.population.against, self.population.categories
        return resume_folder(self.out, digest(asked, self.methods, self.settings.model_dump_json()))

    def _targets_of(self, method: str) -> list[Target]:
        return [collection_target(self.population)] if method in LABEL_FREE or self._lacks_groups else self._categories

    @property
    def _lacks_groups(self) -> bool:
        """Then nothing is contrasted, and what is left to find are marks, copies and outliers."""
        return self.settings.question.groups and not self.population.categories

    def _load_backbone(self, staging: UPath) -> Embedder:
        if self._resume_folder.exists():
            self.runner.progress.note(
                "Resuming: what this job finished earlier is used, where its images are unchanged."
            )
        embedder = Embedder(Backbone.resolve(self.settings.backbone), FeatureCache.from_environment())
        spare_cache = self._resume_folder / "features"
        embedder, self.runner = preflight(self.population.sources, embedder, staging, spare_cache, self.runner)
        self.population = replace(self.population, collection=with_exif(self.population.collection, self.runner))
        self.watch.lap("load")
        return embedder

    def _sample(self, targets: Mapping[str, Sequence[Target]], embedder: Embedder, staging: UPath) -> Samples:
        """The samples of all targets, through the fine-tuned backbone if there is to be one."""
        wanted = {target.name: target for each in targets.values() for target in each}
        if (recipe := self.settings.finetune) is None:
            samples = draw_samples(self.population, list(wanted.values()), self.settings.sample, embedder, self.runner)
        else:
            from mining.finetuning.tuning import trunk_of  # seconds of imports that other jobs do without
            from mining.pipeline.finetuning import finetune

            trunk = trunk_of(embedder, recipe)
            wanted |= {target.name: target for target in self._categories}
            samples = draw_samples(self.population, list(wanted.values()), self.settings.sample, embedder, self.runner)
            classes = minable(self._categories, samples)
            tuned = finetune(trunk, classes, samples, recipe, self.settings.seed, staging / "tuned", self.runner)
            self._tuned_files = tuned.files
            self.watch.lap("fine-tune")
            samples = samples.with_embedder(tuned.embedder, self.runner)
        self.watch.lap("embed")
        return samples

    def _audit(self, samples: Samples) -> Audit | None:
        """None if nothing is contrasted, since a shortcut is something that tells categories apart."""
        if LABEL_FREE.issuperset(self.methods):
            return None
        if self._lacks_groups:
            no_styles = self.settings.audit.model_copy(update={"styles": False})
            rows = self.population.first(samples.rows.union())
            return audit_blindly(samples, rows, self.settings.model_copy(update={"audit": no_styles}), self.runner)
        audited = audit(samples, minable(self._categories, samples), self.settings.audit, self.runner)
        self.watch.lap("audit")
        return audited

    def _fit(self, method: str, audited: Audit | None, targets: Sequence[Target], samples: Samples) -> Fitted:
        miner, enough, settings = self._miners[method], minable(targets, samples), self._settings_for(samples)
        fitted = fit(method, miner, enough, samples, audited, settings, self._checkpoints(samples), self.runner)
        self.watch.lap("fit", method)
        return fitted

    def _look_closer(self, attempts: Mapping[str, Fitted], samples: Samples, audited: Audit | None) -> Samples | None:
        """The samples in a finer view, if that does better. Tuned weights and found groups belong to their view."""
        [(method, coarse), *others] = attempts.items()
        if others or audited is None or self.settings.finetune or self.settings.question.groups:
            return None
        refit = partial(self._fit, method, audited)
        finer = finer_samples(coarse, samples, audited, refit, self.settings, self.runner)
        self.watch.lap("embed")
        return finer

    def _settings_for(self, samples: Samples) -> Settings:
        backbone = self.settings.backbone.model_copy(update={"tiles": samples.embedder.backbone.plan.tiles})
        return self.settings.model_copy(update={"backbone": backbone})

    def _checkpoints(self, samples: Samples) -> Checkpoints:
        return Checkpoints.in_folder(self._resume_folder, samples.embedder.features_key)

    def _scan(
        self, samples: Samples, fitted: Mapping[str, Fitted], audited: Audit | None, staging: UPath
    ) -> dict[str, Record]:
        """Scan all images. Only then are all copies known, and with them which images are evidence."""
        population, embedder, checkpoints = self.population, samples.embedder, self._checkpoints(samples)
        scanned = scan(samples, fitted, self.settings.sample.panel, staging / "hits", checkpoints, self.runner)
        copies = samples.copies.extended(population, scanned.facts_by_row(), embedder, self.runner)
        families = find_families(population, copies.pairs)
        is_held_out = held_out_side(population, families, np.isin(np.arange(len(population)), samples.rows.union()))
        readable = pc.equal(scanned.facts["status"], "ok").to_numpy()
        has_labels = audited is not None and not self.settings.question.groups
        suspects, records = doubtful_labels(population, scanned, families) if has_labels else None, {}
        for method, each in fitted.items():  # a run without negatives has no panel, whatever is mined beside it
            in_panel = scanned.in_panel & eligible_for_any(each.targets, len(population))
            held_out = HeldOut.of(population, families, is_held_out, in_panel, readable)
            findings, doubtful = Findings(), None
            if audited and method not in LABEL_FREE:
                findings, doubtful = audited.findings(each.targets, held_out.distinct, in_panel), suspects
            records[method] = Record(
                population, scanned, copies, held_out, self.settings, embedder.backbone, findings, doubtful
            )
        embedder.cache.trim()
        self.watch.lap("scan")
        return records

    def _publish(
        self, method: str, fitted: Fitted, asked: Sequence[Target], samples: Samples, record: Record, staging: UPath
    ) -> str:
        run_id = record.run_id(method, fitted, asked)
        folder, hit_files = staging / run_id, record.scan.hit_files[method]
        scored = score(
            run_id, method, fitted, record.audited, self.population, hit_files, record.held_out, folder, self.runner
        )
        self.watch.lap("score", method)
        notes = {target.name: samples.left_out[target.name] for target in asked if target.name in samples.left_out}
        notes |= scored.too_few | {name: f"failed: {why.reason}" for name, why in fitted.failures.items()}
        record.write(folder, method, fitted, asked, scored.patterns, notes, self.watch.seconds(method))
        for file in self._tuned_files:
            write_whole(folder / file.name, file.read_bytes())
        publish(folder, self.out, run_id)
        return run_id
