"""The job for `--predictions`: sample, propose, test, scan, publish. docs/questions.md has the method."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from mining.audit.checks import Checks
from mining.catalog import schema
from mining.catalog.publish import publish, staging_folder
from mining.detection.finding import audit_hits
from mining.errors import Failure, InputError
from mining.execution.engine import single_threaded_maths
from mining.features.embedder import Embedder
from mining.geometry.instances import Instances
from mining.io.digests import seed_for
from mining.io.storage import remove_folder
from mining.pipeline.auditing import Audit, Findings
from mining.pipeline.blind_audit import audit_blindly
from mining.pipeline.copies import Copies
from mining.pipeline.fitting import Fitted
from mining.pipeline.job import Job
from mining.pipeline.proposing import Candidates, propose
from mining.pipeline.recording import Record
from mining.pipeline.resuming import Checkpoints
from mining.pipeline.sampling import SampleRows, Samples, embed_rows, sample_sizes
from mining.pipeline.scanning import scan
from mining.pipeline.scoring import score
from mining.settings import DEFAULT_METHOD
from mining.targets import Population, Target
from mining.targets.errors import ANY_CLASS, FEWEST_ERRORS, class_of, error_names, error_strata, error_target
from mining.validation.evidence import HeldOut
from mining.validation.families import find_families, first_of_each
from mining.validation.slices import Errors, errors_needed, find_slices
from mining.validation.statistics import FALSE_DISCOVERY_RATE

_SUCCESSES_AN_ERROR = 4  # more add little to a test


class Cause(NamedTuple):
    errors: str  # the name of a target
    candidate: int
    threshold: float
    p_value: float


class ErrorJob(Job):
    """Its population is as `with_errors` gives it."""

    def run(self) -> tuple[list[str], dict[tuple[str, str | None], Failure]]:
        with staging_folder(self.out) as staging:
            samples, tested, audited, candidates = self.propose(staging)
            causes = find_causes(self.population, tested, candidates, self.settings.seed)
            self.watch.lap("fit", DEFAULT_METHOD)
            run_id = self._publish_causes(causes, candidates, samples, audited, staging)
            remove_folder(self._resume_folder)
        return [run_id], {}

    def propose(self, staging: UPath) -> tuple[Samples, np.ndarray, Audit, Candidates]:
        """The samples, the rows to test, the audit and the candidates."""
        samples, tested = self._sample_blindly(self._load_backbone(staging))
        audited = audit_blindly(samples, samples.rows.overview, self.settings, self.runner)
        self.watch.lap("audit")
        miner = self._miners[DEFAULT_METHOD]
        candidates = propose(miner, samples, audited, tested, self.out, self.settings, self.runner)
        return samples, tested, audited, candidates

    def _sample_blindly(self, embedder: Embedder) -> tuple[Samples, np.ndarray]:
        """The samples that candidates come from, and the rows that are tested: readable, and one of each family."""
        population, bounds = self.population, self.settings.sample
        rows = _errors_and_successes(population, bounds.panel)
        copies = Copies().extended(
            population, embed_rows(population, rows, embedder, self.runner), embedder, self.runner
        )
        tested = first_of_each(rows[np.isin(rows, list(copies.searched))], find_families(population, copies.pairs))
        if (errors := np.isin(tested, population.members[ANY_CLASS]).sum()) < FEWEST_ERRORS or errors == len(tested):
            raise InputError(
                f"Without copies, unreadable files and all but one image of each group, {errors} errors are left "
                f"among {len(tested):,} images. That is too little to compare."
            )
        # By priority the successes would come first, since they were chosen by it.
        paths = population.images["path"].take(tested).to_pylist()
        most = sample_sizes(bounds, embedder.backbone.tokens)[1]
        seen = tested[np.argsort([seed_for("blind", path) for path in paths], kind="stable")[:most]]
        chosen = SampleRows(seen, seen, {})
        self.watch.lap("embed")
        return Samples(population, embedder, chosen, copies, np.ones(len(population), bool), {}, {}, {}), tested

    def _publish_causes(
        self, causes: list[Cause], candidates: Candidates, samples: Samples, audited: Audit, staging: UPath
    ) -> str:
        population, method = self.population, DEFAULT_METHOD
        stored = sorted(causes, key=lambda cause: (cause.candidate >= len(candidates.model), cause.errors))
        fitted = _as_detectors(stored, candidates, population)
        findings = _as_checks(stored[len(fitted.model) :], candidates, audited)
        checkpoints = Checkpoints.in_folder(self._resume_folder, samples.embedder.features_key)
        scanned = scan(samples, {method: fitted}, len(population), staging / "hits", checkpoints, self.runner)
        copies = samples.copies.extended(population, scanned.facts_by_row(), samples.embedder, self.runner)
        families, readable = find_families(population, copies.pairs), pc.equal(scanned.facts["status"], "ok").to_numpy()
        counted = np.isin(
            np.arange(len(population)), first_of_each(population.first(np.flatnonzero(readable)), families)
        )
        held_out = HeldOut(population.listed_held_out, scanned.in_panel, counted, families, counted)
        samples.embedder.cache.trim()
        self.watch.lap("scan")

        record = Record(population, scanned, copies, held_out, self.settings, samples.embedder.backbone, findings, None)
        asked = [Target(name, population.members[name], None) for name in error_names(population)]
        folder = staging / (run_id := record.run_id(method, fitted, asked))
        scored = score(
            run_id, method, fitted, findings, population, scanned.hit_files[method], held_out, folder, self.runner
        )
        self.watch.lap("score", method)
        patterns = _with_verdicts(scored.patterns, stored, causes)
        notes = _notes(asked, causes, counted, candidates.priors[0])
        record.write(folder, method, fitted, asked, patterns, notes, self.watch.seconds(method))
        publish(folder, self.out, run_id)
        return run_id


def find_causes(population: Population, rows: np.ndarray, candidates: Candidates, seed: int) -> list[Cause]:
    """Those that are confirmed in these rows, best first; or else the nearest miss."""
    names = [name for name in error_names(population) if len(population.members[name]) >= FEWEST_ERRORS]
    targets = (error_target(population, name) for name in names)
    errors = [Errors(each.is_positive(rows) | each.is_negative(rows), each.is_positive(rows)) for each in targets]
    strata = error_strata(population)[rows]
    with single_threaded_maths():
        slices = find_slices(
            candidates.scores, candidates.priors, candidates.is_vague, candidates.areas, errors, strata, seed
        )
    causes = []
    for found in [each for each in slices if each.p_value <= FALSE_DISCOVERY_RATE] or slices:
        explained = errors[found.errors].wrong & (candidates.scores[:, found.candidate] >= found.threshold)
        # What all classes could share, but whose errors are all of one, is that class's.
        owners = [name for name, each in zip(names, errors, strict=True) if each.wrong[explained].all()]
        causes.append(Cause(names[found.errors] if found.errors else owners[-1], *found[1:]))
    return causes


def _errors_and_successes(population: Population, most: int) -> np.ndarray:
    """By priority: all of a small collection, and of a large one its errors, with enough successes to compare."""
    wrong, part = population.members[ANY_CLASS], max(most // (1 + _SUCCESSES_AN_ERROR), FEWEST_ERRORS)
    errors, right = population.first(wrong, part), np.setdiff1d(np.arange(len(population)), wrong)
    return population.first(np.append(errors, population.first(right, max(_SUCCESSES_AN_ERROR * len(errors), part))))


def _as_detectors(causes: Sequence[Cause], candidates: Candidates, population: Population) -> Fitted:
    """Those of the causes that are words or known patterns, with the targets of all."""
    mined = [cause for cause in causes if cause.candidate < len(candidates.model)]
    model = candidates.model.subset([cause.candidate for cause in mined])
    detectors = model.detectors | {"threshold": np.array([cause.threshold for cause in mined], np.float32)}
    findings: list[dict[str, Any]] = [{} for _ in mined]
    for finding, cause in zip(findings, mined, strict=True):
        if cause.candidate >= candidates.words:
            known = candidates.known[cause.candidate - candidates.words]
            finding |= {name: known[name] for name in ("locality", "role", "likely_shortcut", "shortcut_reason")}
            finding["details"] = {"from_pattern": known["pattern_id"]}
    targets = [error_target(population, name) for name in sorted({ANY_CLASS, *(cause.errors for cause in causes)})]
    return Fitted(replace(model, detectors=detectors, targets=[cause.errors for cause in mined]), findings, targets, {})


def _as_checks(causes: Sequence[Cause], candidates: Candidates, audited: Audit) -> Findings:
    """Causes that are overlays or styles."""
    checks = Checks(audited.overlays, [candidates.check_at(cause.candidate, cause.threshold) for cause in causes])
    instances = [checks.instances(audited.seen, pattern) for pattern in range(len(checks))]
    columns = [
        audited.columns(checks, pattern, found, np.ones(len(found.image), bool))
        for pattern, found in enumerate(instances)
    ]
    hits = audit_hits(Instances.joined(instances), audited.seen)
    return Findings(checks, [cause.errors for cause in causes], columns, [np.nan] * len(causes), hits)


def _with_verdicts(patterns: pa.Table, stored: Sequence[Cause], ranked: Sequence[Cause]) -> pa.Table:
    """The scorer's table, with the ranks and p-values of the search, and the error rates in `details`."""
    rows, ranks = dict(zip(stored, patterns.to_pylist(), strict=True)), Counter[str]()
    for cause in ranked:
        row = rows[cause]
        ranks[cause.errors] += 1
        row |= {
            "rank": ranks[cause.errors],
            "q_value": cause.p_value,
            "confirmed": cause.p_value <= FALSE_DISCOVERY_RATE,
        }
        row["details"] = json.dumps(json.loads(row["details"]) | {"errors": _error_rates(row)})
    return pa.Table.from_pylist(list(rows.values()), schema.PATTERNS)


def _error_rates(row: dict[str, Any]) -> dict[str, Any]:
    errors, successes = row["held_out_images"], row["other_images"]
    wrong, right = round((row["frequency"] or 0) * errors), round((row["other_rate"] or 0) * successes)
    images, others, name = wrong + right, errors + successes - wrong - right, class_of(row["category"])
    summary = (
        f"wrong on {wrong / max(images, 1):.0%} of the {images:,} images{f' of {name}' if name else ''} with this, "
        f"and on {(errors - wrong) / max(others, 1):.0%} of the others"
    )
    return {"images": images, "wrong": wrong, "other_images": others, "other_wrong": errors - wrong, "summary": summary}


def _notes(asked: Sequence[Target], causes: Sequence[Cause], counted: np.ndarray, prior: float) -> dict[str, str]:
    """What it means that nothing was confirmed: in the run, and in each class that has few errors."""
    explained = {cause.errors for cause in causes if cause.p_value <= FALSE_DISCOVERY_RATE}
    strong, weak = (errors_needed(prior, share=0.1, rate_ratio=ratio) for ratio in (10, 3))
    errors = {target.name: len(target.positives_among(counted)) for target in asked}
    notes = {}
    if not explained:
        notes[ANY_CLASS] = (
            f"no cause stands out in {errors[ANY_CLASS]:,} errors. One that is in a tenth of the images shows "
            f"with about {strong} errors if it makes them ten times as likely, and with {weak} if three times"
        )
    return notes | {
        name: f"{count} errors are too few to rule out a cause in this class alone; about {strong} would do"
        for name, count in errors.items()
        if count < strong and name not in {ANY_CLASS, *explained}
    }
