"""How many patterns a category has: a Dirichlet-process mixture of Gaussians, fitted to its queue of features."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import gammaln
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
    kept: np.ndarray  # the Gaussians that take members
    component_of: np.ndarray  # for each Gaussian: itself, or the one that it was merged into

    def assign(self, features: np.ndarray) -> np.ndarray:
        """The component of the most responsible Gaussian, for each of [features, channels]."""
        responsibilities = self.gaussians.predict_proba(((features - self.centre) @ self.axes.T).astype(np.float64))
        return self.component_of[self.kept[responsibilities[:, self.kept].argmax(axis=1)]]

    def pruned(self, queue: np.ndarray) -> "Mixture":
        """Without its light components."""
        members = np.bincount(self.assign(queue))
        count = max(np.count_nonzero(members >= _LIGHTEST_COMPONENT * len(queue)), FEWEST_COMPONENTS)
        heaviest = np.argsort(-members, kind="stable")[: min(count, np.count_nonzero(members))]
        return replace(self, kept=np.flatnonzero(np.isin(self.component_of, heaviest)))


def assign_components(queue: torch.Tensor, seed: int) -> np.ndarray:
    """The component of each of [features, channels]."""
    if len(queue) < 2:
        return np.zeros(len(queue), np.intp)
    features = queue.cpu().numpy()
    return fit_mixture(features[:: 1 + len(features) // _MOST_FITTED], seed, MOST_COMPONENTS).assign(features)


def fit_mixture(
    queue: np.ndarray, seed: int, count: int, variational: bool = True, start: str = "k-means", fewest: int = 1
) -> Mixture:
    """`count` Gaussians which, if `variational`, merge into as few as `fewest` components.

    `start` may also be "random" or "class-centre".
    """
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
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if start != "k-means" and count > 1:
            # One step on the starting points alone puts a Gaussian on each, and the next fit goes on from there.
            steps = gaussians.max_iter
            gaussians.set_params(max_iter=1).fit(_starting_points(points, count, start, seed))
            gaussians.set_params(max_iter=steps)
        members = gaussians.fit_predict(points)
    component_of = _merged(points, members, count, fewest) if variational else np.arange(count)
    return Mixture(centre, axes, gaussians, np.arange(count), component_of)


def _merged(points: np.ndarray, members: np.ndarray, count: int, fewest: int) -> np.ndarray:
    """For each Gaussian, the one that it joins in the likeliest of the partitions that merging pairs leads through.

    Variational updates stop at a local optimum, in which several Gaussians share a mode. No single merge need improve
    on it, so the path is followed to its end.
    """
    component_of = np.arange(count)
    best, likeliest, log_odds = 0.0, component_of, 0.0
    while len(present := np.unique(component_of[members])) > fewest:
        gains = _merge_gains(points, component_of[members] == present[:, None])
        first, second = np.unravel_index(gains.argmax(), gains.shape)
        component_of = np.where(component_of == present[second], present[first], component_of)
        log_odds += gains[first, second]
        if log_odds > best:
            best, likeliest = log_odds, component_of
    return likeliest


def _merge_gains(points: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each pair of [components, points]: the log of the posterior odds that they are one component and not two.

    The weights, the means and the shared covariance are integrated out. The prior of the covariance is round, and
    counts for one point a dimension.
    """
    (total, dimensions), sizes = points.shape, members.sum(axis=1)
    means = members @ points / sizes[:, None]
    residuals = points - members.T @ means
    scatter = residuals.T @ residuals + np.eye(dimensions) * (points.var(axis=0).sum() + 1e-9)
    gaps = means[:, None] - means
    distances = (gaps @ np.linalg.inv(scatter) * gaps).sum(axis=2)
    joint = sizes[:, None] + sizes
    weights = sizes[:, None] * sizes / joint
    prior = gammaln(joint) - gammaln(sizes)[:, None] - gammaln(sizes) - np.log(CONCENTRATION)
    gains = prior + dimensions / 2 * np.log1p(weights) - total / 2 * np.log1p(weights * distances)
    np.fill_diagonal(gains, -np.inf)
    return gains


def _starting_points(points: np.ndarray, count: int, start: str, seed: int) -> np.ndarray:
    if start == "random":
        return np.random.default_rng(seed).normal(0, points.std(axis=0), (count, points.shape[1]))
    return points[np.argsort(np.linalg.norm(points, axis=1), kind="stable")[:count]]
