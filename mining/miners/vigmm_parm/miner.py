import numpy as np
import torch
from sklearn.mixture import BayesianGaussianMixture

from mining.features.maps import Features
from mining.features.tokens import as_tensor, mean_token, spherical_kmeans, unit_tokens
from mining.miners.base import Arrays, Miner, Sample, Task
from mining.settings import Options


class VigmmParm(Miner[Options]):
    def prepare(self, sample: Sample, seed: int) -> Arrays:
        return {"mean": mean_token(sample.features.maps)}

    def fit(self, task: Task) -> Arrays:
        own, other = (unit_tokens(s.features.maps, task.shared["mean"]) for s in (task.own, task.reference))
        probes = spherical_kmeans(own.flatten(0, 1), 128, np.random.default_rng(task.seed))
        best, place = (own @ probes.T).max(dim=1)
        bar = (other @ probes.T).amax(dim=1).quantile(0.98, dim=0)
        good = (best - bar).clamp_min(0).mean(dim=0).topk(min(32, len(probes))).indices
        queue = own[torch.arange(len(own))[:, None], place[:, good]].flatten(0, 1)
        reduced = (queue @ torch.linalg.svd(queue - queue.mean(0), full_matrices=False).Vh[:16].T).cpu().numpy()
        mixture = BayesianGaussianMixture(n_components=15, covariance_type="diag", tol=0.1, random_state=task.seed)
        labels = mixture.fit_predict(reduced.astype(float))
        means = torch.stack([queue[labels == label].mean(0) for label in np.unique(labels)])
        return {"weights": torch.nn.functional.normalize(means, dim=1).cpu().numpy()}

    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        maps = as_tensor(detectors["weights"]) @ unit_tokens(features.maps, shared["mean"]).mT
        return maps.unflatten(2, features.maps.shape[1:3]).cpu().numpy()
