"""Marks: things that look the same in a part of a target's images and like nothing in the rest, such as a logo.

The target's own parts outrank them on every measure but one: sort the images by their best match to a mark, and
there is a gap between those that have it and all others.
"""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch.nn.functional import normalize

from mining.features.tokens import best_matches, peak_responses, rough
from mining.settings import Options
from mining.validation.statistics import LEAST_RATE_RATIO

_FEWEST_IMAGES = 3
_NOISE = 0.05  # added to cosine distances, so that ratios between tiny ones do not count


class MarkOptions(Options):
    """docs/trust.md explains each."""

    seeds: int = Field(default=1536, ge=0)  # a logo of four cells in a fifth of the images gets five of them
    screened_images: int = Field(default=80, ge=4)
    shortlist: int = Field(default=64, ge=1)
    smallest_share: float = Field(default=0.05, ge=0, le=1)
    largest_share: float = Field(default=0.7, ge=0, le=1)
    least_gap: float = Field(default=0.45, gt=0)
    extent: float = Field(default=0.6, gt=0, le=1)


class Marks(NamedTuple):
    weights: torch.Tensor  # [marks, channels], of unit length
    thresholds: torch.Tensor  # an image has a mark if some token's cosine with it is above this
    images: torch.Tensor  # [marks, images]: which have it
    cells: torch.Tensor  # [images, places]: whether one of the marks is there


def find_marks(
    own: torch.Tensor, reference: torch.Tensor, centres: torch.Tensor, options: MarkOptions, random: np.random.Generator
) -> Marks:
    """The marks among tokens of [images, places, channels], widest gap first. `centres` are clusters of `own`."""
    screened = own[: options.screened_images]
    tokens = screened.flatten(0, 1)
    # A mark may be too small for a cluster of its own, so single tokens are tried too.
    seeds = torch.cat([centres, tokens[random.permutation(len(tokens))[: options.seeds]]])
    seeds, best = _refined(seeds[_shortlist(peak_responses(seeds, rough(screened)), options)], own, options)

    gaps, thresholds = _widest_gaps(best, options)
    inside, outside = ((scores > thresholds).float().mean(dim=0) for scores in (best, peak_responses(seeds, reference)))
    gaps *= inside >= LEAST_RATE_RATIO * outside
    cells = own.new_zeros(own.shape[:2], dtype=torch.bool)
    weights: list[torch.Tensor] = []
    order = gaps.argsort(descending=True, stable=True)
    for seed in order[gaps[order] >= options.least_gap].tolist():
        members, response = best[:, seed] > thresholds[seed], own @ seeds[seed]
        if cells[members, response[members].argmax(dim=1)].float().mean() < 0.5:  # or it is part of an earlier mark
            extent = (response >= options.extent * best[:, seed, None]) & members[:, None]
            cells |= extent
            weights.append(normalize(own[extent].mean(dim=0), dim=0))
    found = torch.stack(weights) if weights else seeds[:0]
    best = peak_responses(found, own)
    thresholds = _widest_gaps(best, options)[1]
    return Marks(found, thresholds, (best > thresholds).T, cells)


def _shortlist(best: torch.Tensor, options: MarkOptions) -> list[int]:
    """The seeds with the widest gaps, but one for each set of images, or a large mark would take all places."""
    gaps, thresholds = _widest_gaps(best, options)
    members, chosen = (best > thresholds).T.cpu().numpy(), dict[bytes, int]()
    for seed in gaps.argsort(descending=True, stable=True).tolist():
        chosen.setdefault(members[seed].tobytes(), seed)
    return list(chosen.values())[: options.shortlist]


def _refined(seeds: torch.Tensor, own: torch.Tensor, options: MarkOptions) -> tuple[torch.Tensor, torch.Tensor]:
    """Each seed as the mean of its matches above its gap, and the best cosine with that, [images, seeds]."""
    best, peaks = best_matches(seeds, own)
    members = best > _widest_gaps(best, options)[1]
    matches = peaks.mul_(members[..., None])
    sums = matches.sum(dim=0)
    seeds, along = normalize(sums, dim=1), torch.linalg.vecdot(matches, sums)
    # Any few tokens are close to their own mean, so each member is scored by the mean of the others: the
    # cosine of a unit vector with (sums - itself).
    others_length = (sums.square().sum(dim=1) - 2 * along + 1).clamp_min(1e-4).sqrt()
    return seeds, torch.where(members, (along - 1) / others_length, peak_responses(seeds, own))


def _widest_gaps(best: torch.Tensor, options: MarkOptions) -> tuple[torch.Tensor, torch.Tensor]:
    """For scores of [images, seeds]: the width and the middle of each seed's widest gap.

    A width is the logarithm of a ratio of distances. What only resembles a mark also stands apart, but further off.
    """
    ranked = best.sort(dim=0, descending=True).values
    above = torch.arange(1, len(best), device=best.device)[:, None]
    fewest, most = max(_FEWEST_IMAGES, options.smallest_share * len(best)), options.largest_share * len(best)
    gaps, cut = ((1 + _NOISE - ranked).log().diff(dim=0) * ((above >= fewest) & (above <= most))).max(dim=0)
    return gaps, ranked.gather(0, torch.stack([cut, cut + 1])).mean(dim=0)
