"""Alignment: prototypes under which a part means the same thing in every image."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd
from torch.nn.functional import normalize

from mining.features.tokens import as_tensor

_DIMENSIONS = 32
_BETWEEN_IMAGES = 3  # how strongly directions in which whole objects differ are damped
_NEIGHBOURS = 0.4  # as a share of the size of an average group


def part_space(relative: torch.Tensor, object_means: torch.Tensor, seed: int) -> torch.Tensor:
    """[channels, dimensions]: the directions that vary within objects, and not from one object to the next.

    `relative` holds object tokens less their image's row of `object_means`. Without the damping, groups would follow
    colour and species.
    """
    _, spread, axes = torch.linalg.svd(object_means - object_means.mean(0), full_matrices=False)
    variance = spread.square() * relative.shape[1] / spread.square().sum().clamp_min(1e-12)
    shrinkage = 1 - (1 + _BETWEEN_IMAGES * variance).rsqrt()

    def damped(vectors: torch.Tensor) -> torch.Tensor:
        return vectors - (vectors @ axes.T * shrinkage) @ axes

    principal = randomized_svd(damped(relative).cpu().numpy(), _DIMENSIONS, n_iter=4, random_state=seed)[2]
    return damped(as_tensor(principal)).T


def spectral_groups(descriptors: torch.Tensor, count: int, seed: int) -> np.ndarray:
    """A group for each of at least `count` unit descriptors, by spectral clustering of their neighbour graph."""
    neighbours = max(round(_NEIGHBOURS * len(descriptors) / count), 1)
    nearest = (descriptors @ descriptors.T).topk(neighbours).indices
    links = descriptors.new_zeros(len(descriptors), len(descriptors)).scatter_(1, nearest, 1)
    affinity = links + links.T
    scale = affinity.sum(1).rsqrt()
    # A dense solver: on a graph in several components, the iterative ones warn or miss repeated eigenvalues.
    embedding = torch.linalg.eigh(affinity * scale * scale[:, None]).eigenvectors[:, -count:]
    return KMeans(count, n_init=10, random_state=seed).fit_predict(normalize(embedding, dim=1).cpu().numpy())


def group_prototypes(descriptors: torch.Tensor, groups: np.ndarray, count: int) -> torch.Tensor:
    return normalize(as_tensor(groups == np.arange(count)[:, None]).float() @ descriptors, dim=1)


def matched_order(descriptors: torch.Tensor, prototypes: torch.Tensor) -> torch.Tensor:
    """[images, parts]: which of an image's [images, parts, dimensions] regions each prototype takes, one each."""
    similarities = (prototypes @ descriptors.mT).cpu().numpy()
    return as_tensor(np.stack([linear_sum_assignment(image, maximize=True)[1] for image in similarities]))
