"""Marks: things that look the same in a part of a category and like nothing in the rest of it, such as a logo.

The category's own parts outrank them on every measure but one: sort the images by their best match to a mark, and
there is a gap between those that have it and all others.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from mining.features.tokens import best_matches, peak_responses, rough
from mining.validation.thresholds import FEWEST_MARKED, LARGEST_MARKED_SHARE, MARK_RATE_RATIO

_TOKEN_SEEDS = 1536  # a logo of four cells in a fifth of the images gets five of them
_SCREENED_IMAGES = 80
_SEEDS_A_MARK = 4
_SHORTLIST = 64
_ROUNDS = 2
_MOST_MARKS = 12
_SMALLEST_SHARE = 0.05  # of the category's images that a mark can be in
_LEAST_GAP = 0.45
_NOISE = 0.05  # added to cosine distances, so that ratios between tiny ones do not count
_EXTENT = 0.6  # a cell belongs to a mark if it responds this well, as a share of the peak


class Marks(NamedTuple):
    weights: torch.Tensor  # [marks, channels], of unit length
    bars: torch.Tensor  # an image has a mark if some token's cosine with it is above this
    cells: torch.Tensor  # [images, places]: whether one of the marks is there


def find_marks(own: torch.Tensor, reference: torch.Tensor, probes: torch.Tensor, random: np.random.Generator) -> Marks:
    """Tokens are [images, places, channels]. `probes` are the centres of a clustering of the `own` ones."""
    tokens = own[:_SCREENED_IMAGES].flatten(0, 1)
    # A mark may be too small for a cluster of its own, so single tokens are tried too.
    seeds = torch.cat([probes, tokens[random.permutation(len(tokens))[:_TOKEN_SEEDS]]])
    seeds = seeds[_shortlist(peak_responses(seeds, rough(own[:_SCREENED_IMAGES])))]
    best, peaks = best_matches(seeds, own)
    for _ in range(_ROUNDS):
        members = best > _widest_gaps(best)[1]
        matches = peaks.mul_(members[..., None])
        sums = matches.sum(dim=0)
        seeds, along = normalize(sums, dim=1), torch.linalg.vecdot(matches, sums)
        best, peaks = best_matches(seeds, own)
        # Any few tokens are close to their own mean, so each member is scored by the mean of the others: the
        # cosine of a unit vector with (sums - itself).
        others_length = (sums.square().sum(dim=1) - 2 * along + 1).clamp_min(1e-4).sqrt()
        best = torch.where(members, (along - 1) / others_length, best)

    gaps, bars = _widest_gaps(best)
    inside, outside = ((scores > bars).float().mean(dim=0) for scores in (best, peak_responses(seeds, reference)))
    gaps *= inside >= MARK_RATE_RATIO * outside
    cells = own.new_zeros(own.shape[:2], dtype=torch.bool)
    weights: list[torch.Tensor] = []
    order = gaps.argsort(descending=True, stable=True)
    for seed in order[gaps[order] >= _LEAST_GAP].tolist():
        members, response = best[:, seed] > bars[seed], own @ seeds[seed]
        if len(weights) < _MOST_MARKS and cells[members, response[members].argmax(dim=1)].float().mean() < 0.5:
            extent = (response >= _EXTENT * best[:, seed, None]) & members[:, None]
            cells |= extent
            weights.append(normalize(own[extent].mean(dim=0), dim=0))
    found = torch.stack(weights) if weights else seeds[:0]
    return Marks(found, _widest_gaps(peak_responses(found, own))[1], cells)


def _shortlist(best: torch.Tensor) -> list[int]:
    """The seeds with the widest gaps, but only a few for any one set of images, or a large mark would take all."""
    gaps, bars = _widest_gaps(best)
    members, taken, chosen = (best > bars).T.cpu().numpy(), Counter[bytes](), []
    for seed in gaps.argsort(descending=True, stable=True).tolist():
        taken[images := members[seed].tobytes()] += 1
        if taken[images] <= _SEEDS_A_MARK:
            chosen.append(seed)
    return chosen[:_SHORTLIST]


def _widest_gaps(best: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For scores of [images, seeds]: the width and the middle of each seed's widest gap.

    A width is the logarithm of a ratio of distances. What only resembles a mark also stands apart, but further off.
    """
    ranked = best.sort(dim=0, descending=True).values
    above = torch.arange(1, len(best), device=best.device)[:, None]
    allowed = (above >= max(FEWEST_MARKED, _SMALLEST_SHARE * len(best))) & (above <= LARGEST_MARKED_SHARE * len(best))
    gaps, cut = ((1 + _NOISE - ranked).log().diff(dim=0) * allowed).max(dim=0)
    return gaps, ranked.gather(0, torch.stack([cut, cut + 1])).mean(dim=0)
