"""Whether large originals need a finer view. It is tried on a few targets' samples, and kept if it does better."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from mining.execution.engine import Runner
from mining.features.backbone import Backbone
from mining.miners.base import FIT_F1, spots_among
from mining.pipeline.auditing import Audit
from mining.pipeline.fitting import Fitted
from mining.pipeline.sampling import FEWEST_FIT_IMAGES, SampleRows, Samples, embed_rows, sample_sizes
from mining.settings import ResolutionSettings, SampleSettings, Settings
from mining.targets import Target

Fit = Callable[[Sequence[Target], Samples], Fitted]


def finer_samples(
    coarse: Fitted, samples: Samples, audit: Audit, fit: Fit, settings: Settings, runner: Runner
) -> Samples | None:
    """The samples in the finest view that pays, or None if that is the one in which `coarse` was fitted."""
    rules, targets = settings.resolution, coarse.targets
    # Miners pass over what the audit has found, which may be all that a target has.
    audited = np.array([audit.overlay_f1(target, settings.selection.largest_share) for target in targets])
    scores = np.maximum(best_f1(targets, coarse), audited)
    # Where each category is mined against the others, one may be the sound one, with nothing to find.
    excused = int(len(targets) > 1 and samples.population.against is None)
    allowed = excused + int(rules.weak_share * (len(targets) - excused))
    wants_detail = _has_only_a_spot(targets, coarse)
    if np.count_nonzero(scores < rules.good_f1) <= allowed and not wants_detail:
        return None

    tried = _to_try(scores, [len(samples.rows.positives[target.name]) for target in targets], rules)
    targets, scores, kept = [targets[index] for index in tried], scores[tried], None
    for tiles in _ladder(samples, rules):
        finer = _in_tiles(samples, tiles, settings.sample)
        if any(target.is_negative(finer.rows.reference).sum() < FEWEST_FIT_IMAGES for target in coarse.targets):
            break
        runner.progress.note(
            f"Trying a finer view, in {tiles} x {tiles} tiles, since the images may hold small things."
        )
        own = [finer.rows.positives[target.name] for target in targets]
        needed = np.unique(np.concatenate([finer.rows.overview, finer.rows.reference, *own]))
        embed_rows(finer.population, needed, finer.embedder, runner)
        found = np.maximum(best_f1(targets, fit(targets, finer)), audited[tried])
        chance = sum(1 / len(rows) for rows in own) ** 0.5  # about 1.5 standard errors of the gain
        gain = (found.clip(min=rules.chance_f1) - scores.clip(min=rules.chance_f1)).sum()
        # A spot is smaller than a coarse cell, so the first finer view boxes it better if it does no worse.
        is_better = gain > (-chance if wants_detail else chance)
        runner.progress.note(
            f"The finer view is {'kept' if is_better else 'not kept'}: the best patterns of {len(targets)} "
            f"categories have a mean F1 of {found.mean():.2f} on fit images, against {scores.mean():.2f}."
        )
        if is_better:
            kept, scores = finer, found
        # Only on plain surfaces can one view show nothing of what the next shows clearly.
        if np.count_nonzero(scores < rules.good_f1) <= excused or not (is_better or coarse.images_are_alike):
            break
        wants_detail = False
    return kept.with_embedder(kept.embedder, runner) if kept else None


def best_f1(targets: Sequence[Target], fitted: Fitted) -> np.ndarray:
    """For each target, the highest F1 on the fit images among its patterns that are no background; or zero."""
    patterns = (_foreground(target, fitted) for target in targets)
    return np.array([max((fitted.model.detectors[FIT_F1][p] for p in each), default=0.0) for each in patterns])


def _foreground(target: Target, fitted: Fitted) -> list[int]:
    return [p for p in fitted.model.patterns_of([target.name]) if fitted.findings[p]["role"] != "background"]


def _has_only_a_spot(targets: Sequence[Target], fitted: Fitted) -> bool:
    """Whether some target has no pattern but a spot, backgrounds aside."""
    is_spot = spots_among(fitted.model.detectors)
    return any(is_spot[patterns].all() for target in targets if (patterns := _foreground(target, fitted)))


def _to_try(scores: np.ndarray, images: Sequence[int], rules: ResolutionSettings) -> np.ndarray:
    """The weak targets with the most images, and one of the others: tiles may lose what a large thing needs."""
    by_size = np.argsort(np.negative(images), kind="stable")
    is_weak = scores[by_size] < rules.good_f1
    weak = by_size[is_weak][: rules.tried_categories - (not is_weak.all())]
    return np.concatenate([weak, by_size[~is_weak][: rules.tried_categories - len(weak)]])


def _ladder(samples: Samples, rules: ResolutionSettings) -> Iterator[int]:
    """Tiles a side, doubling while the usual original has the pixels for them."""
    areas = [(facts.width or 0) * (facts.height or 0) for facts in samples.copies.searched.values()]
    plan = samples.embedder.backbone.plan
    tiles, most = plan.tiles, min(int(np.median(areas) ** 0.5 / plan.image_size), rules.most_tiles)
    while tiles < most:
        yield (tiles := min(2 * tiles, most))


def _in_tiles(samples: Samples, tiles: int, bounds: SampleSettings) -> Samples:
    """Not embedded yet, and with as many images as the bounds allow at that many tokens."""
    backbone = Backbone.resolve(samples.embedder.backbone.settings.model_copy(update={"tiles": tiles}))
    own, others = sample_sizes(bounds, backbone.tokens).tolist()
    rows = samples.rows
    positives = {name: each[:own] for name, each in rows.positives.items()}
    fewer = SampleRows(rows.overview[:others], rows.reference[:others], positives)
    return replace(samples, embedder=replace(samples.embedder, backbone=backbone), rows=fewer)
