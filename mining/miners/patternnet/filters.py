"""The last convolutional layer: the backbone's own channels, or visual words added on top of it.

Either way a filter is a kernel, and its response is that kernel's rectified dot product with the token at each place.
"""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d, normalize

from mining.features.maps import FeatureSet
from mining.features.onednn import dots
from mining.features.tokens import as_tensor, best_matches, mean_token, refined_centres, spherical_kmeans, unit_tokens
from mining.features.whitening import Whitener, fit_whitening
from mining.miners.base import Arrays

_FINE_MAP = 150  # a CNN's map of this many cells is noisy enough to gain from averaging neighbours
_SHRINKAGE = 0.2  # of the covariance towards its mean variance
_COVARIANCE_IMAGES = 200
_CLUSTERED_TOKENS = 6000
_CLUSTERING_ROUNDS = 2
_LATE_SHARE = 0.375
_STRAY_SHARE = 0.1
_RIVAL_IMAGES = 48
_RIVAL_WEIGHT = 0.7  # of the reference's best matches, against the category's
_FOLDS = 8


def is_rectified(features: FeatureSet) -> bool:
    return all(torch.from_numpy(grid).min() >= 0 for grid in features.grids)


def word_space(features: FeatureSet) -> Arrays:
    """What turns maps into tokens, and the whitening that multiplies by their inverse covariance."""
    batches = [batch for _, batch in features[:_COVARIANCE_IMAGES].by_shape()]
    rectified = is_rectified(features[:_COVARIANCE_IMAGES])
    space = {"root": np.array(rectified), "window": np.array(3 if rectified and batches[0].cells >= _FINE_MAP else 1)}
    space["mean"] = mean_token(grid for batch in batches for grid in _softened(space, batch.maps))
    sample = torch.cat([tokens(batch.maps, space).flatten(0, 1) for batch in batches])
    return space | fit_whitening(sample, power=1, shrinkage=_SHRINKAGE)


def tokens(maps: np.ndarray, space: Arrays) -> torch.Tensor:
    """[images, places, channels]. An empty `space` stands for the backbone's own channels."""
    if not space:
        return as_tensor(maps).flatten(1, 2).float()
    return unit_tokens(_softened(space, maps), space["mean"])


def clusters(tokens: torch.Tensor, count: int, random: np.random.Generator) -> torch.Tensor:
    """Random starts pass over small things, so some centres start later, at tokens that the others explain worst."""
    sample, late = tokens[random.permutation(len(tokens))[:_CLUSTERED_TOKENS]], int(_LATE_SHARE * count)
    centres = spherical_kmeans(sample, count - late, random, _CLUSTERING_ROUNDS)
    strays = dots(sample, centres).amax(dim=1).argsort(stable=True)[: int(_STRAY_SHARE * len(sample))]
    starts = sample[strays[random.permutation(len(strays))[:late]]]
    return refined_centres(sample, torch.cat([centres, starts]), _CLUSTERING_ROUNDS)


def words(
    space: Arrays, centres: torch.Tensor, own: torch.Tensor, reference: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Kernels that tell what a cluster of `own` tokens finds there from what it finds in `reference`: discriminants.

    Also gives their responses to `own`, [images, words, places]. They are out of fold: a kernel responds too
    strongly to the images that it was made of.
    """
    whiten = Whitener(space, centres.device)
    probes = whiten(centres.clone())
    strengths, matches = best_matches(probes, own)
    rivals = _RIVAL_WEIGHT * best_matches(probes, reference[:_RIVAL_IMAGES])[1].mean(dim=0)
    matches *= strengths.clamp_min_(1e-6)[..., None]

    def discriminants(sums: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return normalize(whiten(sums / weights[:, None].clamp_min(1e-6) - rivals), dim=1)

    sums, weights = matches.sum(dim=0), strengths.sum(dim=0)
    responses = own.new_empty(len(own), len(probes), own.shape[1])
    for fold in (slice(start, None, _FOLDS) for start in range(_FOLDS)):
        without = discriminants(sums - matches[fold].sum(dim=0), weights - strengths[fold].sum(dim=0))
        responses[fold] = dots(own[fold], without).mT
    return discriminants(sums, weights), responses


def joint_response(responses: torch.Tensor, sets: torch.Tensor) -> torch.Tensor:
    """[images, patterns, places]: the geometric mean of each set's rectified filters, zero unless all fire there."""
    return _product(responses, sets).pow_(1 / sets.shape[1])


def joint_peak(responses: torch.Tensor, sets: torch.Tensor) -> torch.Tensor:
    """The maximum of `joint_response` in each image, without a root at every place."""
    return _product(responses, sets).amax(dim=2).pow_(1 / sets.shape[1])


def _product(responses: torch.Tensor, sets: torch.Tensor) -> torch.Tensor:
    product = responses[:, sets[:, 0]]
    for members in sets.T[1:]:
        product *= responses[:, members]
    return product


def _softened(space: Arrays, maps: np.ndarray) -> np.ndarray:
    """After a ReLU a few large values would decide every similarity. Their square roots do not."""
    if not space["root"]:
        return maps
    roots = torch.from_numpy(maps).permute(0, 3, 1, 2).float().clamp_min(0).sqrt_()
    window = space["window"].item()
    return avg_pool2d(roots, window, 1, window // 2, count_include_pad=False).permute(0, 2, 3, 1).numpy()
