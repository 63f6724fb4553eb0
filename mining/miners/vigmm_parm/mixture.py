"""How many patterns a category has: a Dirichlet-process mixture of Gaussians, fitted to its queue of features."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.utils.extmath import randomized_svd

CONCENTRATION = 0.1
FEWEST_COMPONENTS, MOST_COMPONENTS = 3, 15
_LIGHTEST_COMPONENT = 0.03  # as a share of the queue
_MOST_FITTED = 2500  # features: plenty for so few Gaussians
_DIMENSIONS = 16  # a queue of a few hundred features cannot fill more


@dataclass(frozen=True)
class Mixture:
    """Gaussians in the principal coordinates of the queue that they were fitted to."""

    centre: np.ndarray
    axes: np.ndarray
    gaussians: BayesianGaussianMixture | GaussianMixture
    kept: np.ndarray

    def assign(self, features: np.ndarray) -> np.ndarray:
        """The most responsible Gaussian for each of [features, channels]."""
        responsibilities = self.gaussians.predict_proba(((features - self.centre) @ self.axes.T).astype(np.float64))
        return self.kept[responsibilities[:, self.kept].argmax(axis=1)]

    def pruned(self, queue: np.ndarray) -> "Mixture":
        """Without its light components."""
        members = np.bincount(self.assign(queue))
        count = max(np.count_nonzero(members >= _LIGHTEST_COMPONENT * len(queue)), FEWEST_COMPONENTS)
        return replace(self, kept=np.argsort(-members, kind="stable")[: min(count, np.count_nonzero(members))])


def assign_components(queue: torch.Tensor, seed: int) -> np.ndarray:
    """The most responsible Gaussian for each of [features, channels]."""
    if len(queue) < 2:
        return np.zeros(len(queue), np.intp)
    features = queue.cpu().numpy()
    return fit_mixture(features[:: 1 + len(features) // _MOST_FITTED], seed, MOST_COMPONENTS).assign(features)


def fit_mixture(
    queue: np.ndarray, seed: int, count: int, variational: bool = True, start: str = "k-means", isotropic: bool = False
) -> Mixture:
    """At most `count` Gaussians; without `variational`, that many. `start` may also be "random" or "class-centre"."""
    queue = np.resize(queue, (max(len(queue), 2), queue.shape[1]))  # scikit-learn refuses a single feature
    centre, count = queue.mean(axis=0), min(count, len(queue))
    axes = randomized_svd(queue - centre, min(_DIMENSIONS, *queue.shape), random_state=0)[2]
    points = ((queue - centre) @ axes.T).astype(np.float64)
    # With a covariance each, one broad Gaussian swallows nearly all of a varied category.
    common = {"n_components": count, "covariance_type": "tied", "warm_start": True, "random_state": seed}
    if variational:
        gaussians = BayesianGaussianMixture(weight_concentration_prior=CONCENTRATION, tol=0.5, **common)
    else:
        gaussians = GaussianMixture(tol=0.5 / len(points), **common)  # this one's tolerance is for each point
    if variational and isotropic:  # a prior of each axis's own variance lets Gaussians split along axes of noise
        gaussians.set_params(covariance_prior=np.eye(len(axes)) * (points.var(axis=0).mean() + 1e-9))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if start != "k-means" and count > 1:
            # One step on the starting points alone puts a Gaussian on each, and the next fit goes on from there.
            steps = gaussians.max_iter
            gaussians.set_params(max_iter=1).fit(_starting_points(points, count, start, seed))
            gaussians.set_params(max_iter=steps)
        return Mixture(centre, axes, gaussians.fit(points), np.arange(count))


def _starting_points(points: np.ndarray, count: int, start: str, seed: int) -> np.ndarray:
    if start == "random":
        return np.random.default_rng(seed).normal(0, points.std(axis=0), (count, points.shape[1]))
    return points[np.argsort(np.linalg.norm(points, axis=1), kind="stable")[:count]]
