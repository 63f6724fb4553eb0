"""The parts of each object: which cells they cover, how clearly they are seen, and their boxes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import max_pool2d, normalize

from mining.features.tokens import as_tensor, refined_centres
from mining.miners.base import Arrays
from mining.miners.upm import alignment
from mining.miners.upm.objects import Objects, transaction_kind
from mining.miners.upm.options import UpmOptions
from mining.miners.upm.regions import kmeans_distances, largest_regions, memberships, region_means
from mining.miners.upm.support import cell_centres
from mining.validation.statistics import LEAST_COLLECTION_FREQUENCY

UNSEEN = -1.0  # the score of a part that has no cell: no cosine is lower
_MOST_DESCRIPTORS = 1000
_MOST_TOKENS = 10_000
_REGIONS_A_PART = 4  # finer regions straddle fewer parts
_REFINING_ROUNDS = 20
_RANDOM_STARTS = 8
_LEAST_SHARE_OF_USUAL_SCORE = 0.6
_BOX_LEVEL = 0.4  # as a share of the part's best cell


@dataclass(frozen=True)
class Parts:
    affinities: torch.Tensor  # [images, parts, cells]: a cell belongs to the part with the greatest
    members: torch.Tensor  # [images, parts, cells]: 1 on the object's cells that belong to the part


def fit_parts(shared: Arrays, objects: Objects, options: UpmOptions, seed: int) -> Arrays:
    """What `find_parts` needs, and each part's `looks` and threshold, most often seen first. Empty without objects."""
    random = np.random.default_rng(seed)
    count, by_position = options.parts, _by_position(shared, options)
    distances = kmeans_distances(
        objects.support, objects.cells, objects.shape, count if by_position else _REGIONS_A_PART * count
    )
    regions = memberships(-distances, objects.cells)
    filled = regions.any(2)
    if filled.sum() < count:
        return {}

    means = region_means(objects.tokens, objects.cells[:, None])[:, 0]
    image, cell = _some(objects.cells.nonzero(), _MOST_TOKENS, random).T
    relative = normalize(objects.tokens[image, cell] - means[image], dim=1)
    space = alignment.part_space(relative, means[objects.cells.any(1)], seed)
    tokens = _part_tokens(objects, space)
    descriptors = _some(normalize(regions @ tokens, dim=2)[filled], _MOST_DESCRIPTORS, random)
    prototypes = alignment.group_prototypes(descriptors, alignment.spectral_groups(descriptors, count, seed), count)
    if not by_position:
        prototypes = _refined(tokens[image, cell], prototypes, random)

    aligned = {"part_space": space.cpu().numpy(), "prototypes": prototypes.cpu().numpy()}
    members = find_parts(shared | aligned, objects, options).members
    differences = (region_means(objects.tokens, members) - means[:, None]) * members.any(2, keepdim=True)
    looks = normalize(differences.sum(0), dim=1)
    likeness = looks @ objects.tokens.mT
    thresholds = seen_thresholds(likeness, members, objects.shape)
    ranked = (_peaks(likeness, members) >= thresholds).sum(0).argsort(descending=True, stable=True)
    by_part = {"prototypes": prototypes, "looks": looks, "part_thresholds": thresholds}
    return aligned | {name: values[ranked].cpu().numpy() for name, values in by_part.items()}


def find_parts(shared: Arrays, objects: Objects, options: UpmOptions) -> Parts:
    tokens, prototypes = _part_tokens(objects, as_tensor(shared["part_space"])), as_tensor(shared["prototypes"])
    if _by_position(shared, options):
        distances = kmeans_distances(objects.support, objects.cells, objects.shape, len(prototypes))
        order = alignment.matched_order(normalize(memberships(-distances, objects.cells) @ tokens, dim=2), prototypes)
        affinities = 1 / (1 + 50 * distances.take_along_dim(order[..., None], dim=1))
    else:
        affinities = prototypes @ tokens.mT
    return Parts(affinities, memberships(affinities, objects.cells))


def detect_parts(shared: Arrays, objects: Objects, options: UpmOptions) -> tuple[np.ndarray, np.ndarray]:
    """Scores, [images, parts], and boxes.

    Every object is cut into parts, even a head in close-up. So the score asks of the cells themselves, not relative
    to their object, how much they look like the part.
    """
    members = find_parts(shared, objects, options).members
    likeness = as_tensor(shared["looks"]) @ objects.tokens.mT
    scores = _peaks(likeness, members)
    if _by_position(shared, options):
        centres = region_means(cell_centres(objects.shape), members).cpu().numpy()
        reach = options.part_side / 2 * (objects.boxes[:, 2:] - objects.boxes[:, :2]).min(axis=1)[:, None, None]
        boxes = np.concatenate([centres - reach, centres + reach], axis=2).clip(0, 1)
    else:
        heights = members * likeness.clamp_min(1e-6) / scores.clamp_min(1e-6)[..., None]
        boxes = largest_regions(heights.flatten(0, 1), objects.shape, _BOX_LEVEL)[1].reshape(*scores.shape, 4)
    return scores.cpu().numpy(), boxes * members.any(2, keepdim=True).cpu().numpy()


def seen_thresholds(likeness: torch.Tensor, members: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """For each part, a score that the rest of the image reaches in at most a quarter of the sample.

    That is the rate which `confirmed` tests against, so a part that looks like any other place is not confirmed.
    """
    far = 1 - max_pool2d(members.unflatten(2, shape), 3, stride=1, padding=1).flatten(2)
    elsewhere = _peaks(likeness, far).quantile(1 - LEAST_COLLECTION_FREQUENCY, dim=0)
    usual = _peaks(likeness, members).where(members.any(2), torch.nan).nanmedian(0).values.nan_to_num()
    return torch.maximum(elsewhere, _LEAST_SHARE_OF_USUAL_SCORE * usual).clamp_min(1e-3)


def _refined(tokens: torch.Tensor, prototypes: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """The tightest k-means centres from several starts. With many parts, one start often ends in a poor optimum."""
    starts = [prototypes, *(_some(tokens, len(prototypes), random) for _ in range(_RANDOM_STARTS))]
    solutions = (refined_centres(tokens, start, _REFINING_ROUNDS) for start in starts)
    return max(solutions, key=lambda centres: float((tokens @ centres.T).amax(1).sum()))


def _peaks(likeness: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
    return likeness.masked_fill(members == 0, UNSEEN).amax(2)


def _part_tokens(objects: Objects, space: torch.Tensor) -> torch.Tensor:
    """Less the object's mean, which says what the object is and not where on it a cell lies."""
    projected = objects.tokens @ space
    return normalize(projected - region_means(projected, objects.cells[:, None]), dim=2)


def _by_position(shared: Arrays, options: UpmOptions) -> bool:
    return options.parts_by == "position" if options.parts_by else transaction_kind(shared) == "channels"


def _some(rows: torch.Tensor, most: int, random: np.random.Generator) -> torch.Tensor:
    return rows[random.permutation(len(rows))[:most]]
