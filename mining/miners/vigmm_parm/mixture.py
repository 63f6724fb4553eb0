"""How many patterns a category has: a Dirichlet-process mixture of Gaussians, fitted to its queue of features."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import BayesianGaussianMixture
from sklearn.utils.extmath import randomized_svd

CONCENTRATION = 0.1
MOST_COMPONENTS = 15
_DIMENSIONS = 16  # a queue of a few hundred features cannot fill more


def assign_components(queue: torch.Tensor, seed: int, most: int = MOST_COMPONENTS) -> np.ndarray:
    """The most responsible Gaussian for each of [features, channels]. The prior leaves needless ones empty."""
    if len(queue) < 2:
        return np.zeros(len(queue), np.intp)
    centred = (queue - queue.mean(dim=0)).cpu().numpy()
    mixture = BayesianGaussianMixture(
        n_components=min(most, len(centred)),
        covariance_type="diag",
        weight_concentration_prior=CONCENTRATION,
        tol=0.5,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return mixture.fit_predict(_principal_coordinates(centred).astype(np.float64))


def _principal_coordinates(centred: np.ndarray) -> np.ndarray:
    left, lengths, _ = randomized_svd(centred, min(_DIMENSIONS, *centred.shape), random_state=0)
    return left * lengths
