"""The usual recipes for finding parts, with Fieldmark's thresholds, boxes and statistics: only the parts differ."""

from functools import partial
from typing import Any

import numpy as np
import timm
import torch
from sklearn.cluster import KMeans

from benchmarks.method_runs import category_tasks
from mining.collection import read_image_bytes
from mining.evaluation.context import Context
from mining.evaluation.quality import Found, judge
from mining.features.device import best_device, inference_dtype
from mining.features.maps import Features
from mining.features.tokens import mean_token, unit_tokens
from mining.features.views import ViewPlan
from mining.geometry.boxes import area
from mining.miners.base import Arrays, Detections, Miner, Sample, Task
from mining.selection.evidence import gather_evidence
from mining.settings import Options
from mining.validation import statistics

CONCEPTS = 10
CRAFT_BACKBONE = "resnet50.a1_in1k"


class CategoryKMeans(Miner[Options]):
    def prepare(self, sample: Sample, seed: int) -> Arrays:
        return {"mean": mean_token(sample.features.grids)}

    def fit(self, task: Task) -> Arrays:
        tokens = unit_tokens(task.own.features.tokens()[None, None], task.shared["mean"])[0].cpu().numpy()
        centres = KMeans(CONCEPTS, random_state=0).fit(tokens).cluster_centers_
        return {"centre": centres / np.linalg.norm(centres, axis=1, keepdims=True)}

    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        maps = detectors["centre"] @ unit_tokens(features.maps, shared["mean"]).mT.cpu().numpy()
        return maps.reshape(*maps.shape[:2], *features.maps.shape[1:3])


class Craft(Miner[Options]):
    """The authors' package, Craft-xai, with its 64 px crops. Its concepts are read from the last maps of ResNet-50."""

    def __init__(self, options: Options, dtype: torch.dtype | None = None) -> None:
        """In Fieldmark's precision, unless `dtype` says otherwise."""
        self._dtype = dtype or (inference_dtype() if best_device().type == "cpu" else torch.float32)
        self._network = timm.create_model(CRAFT_BACKBONE, pretrained=True).eval().to(self._dtype)

    def _activations(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([self._network.forward_features(batch.to(self._dtype)) for batch in inputs.split(8)]).float()

    def fit(self, task: Task) -> Arrays:
        from craft.craft_torch import Craft as Peer

        files = (read_image_bytes(file.root, file.path) for file in task.own.files)
        pixels = np.stack([ViewPlan(image_size=224).render(data)[0] for data in files]) / 255
        config = self._network.pretrained_cfg
        inputs = torch.tensor((pixels - config["mean"]) / config["std"], dtype=torch.float32).permute(0, 3, 1, 2)
        self._peer: Any = Peer(self._activations, number_of_concepts=CONCEPTS, device="cpu")
        self._peer.fit(inputs)
        return {"concept": np.arange(CONCEPTS)}

    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        activations = torch.from_numpy(features.maps).float().permute(0, 3, 1, 2)
        return self._peer.transform(None, activations).transpose(0, 3, 1, 2)[:, detectors["concept"]]


def baseline_quality(miner: Miner[Any], context: Context) -> dict[str, float]:
    """On the images and the backbone of a mined run. Candidates are ranked by their F1 on the fit images."""
    images, tasks = context.held_out, category_tasks(miner, context)
    features, tested = context.embedder.features(images.files), []
    while tasks:
        task = tasks.pop(0)  # which frees the features of the one before
        evidence = gather_evidence(miner, task, miner.fit(task), context.run.settings.selection)
        found = Detections(*features.collect(partial(miner.detect, task.shared, evidence.detectors)))
        inside = np.array([task.target in categories for categories in images.categories])
        for pattern in np.argsort(-evidence.f1, kind="stable"):
            occurs = found.scores[:, pattern] >= evidence.detectors["threshold"][pattern]
            tested.append((task.target, inside, occurs, found.boxes[:, pattern]))

    insides, occurrences = (np.array([row[column] for row in tested]) for column in (1, 2))
    counts = [mask.sum(axis=1) for side in (insides, ~insides) for mask in (occurrences & side, side)]
    frequency, other_rate = counts[0] / counts[1], counts[2] / counts[3]
    f1 = statistics.f1(frequency, statistics.precision(frequency, other_rate, insides.mean(axis=1)))
    confirmed = statistics.confirmed(statistics.q_values(statistics.fisher_p(*counts)), *counts)
    ranked = []
    for pattern in np.flatnonzero(confirmed):
        category, inside, occurs, boxes = tested[pattern]
        rows = np.flatnonzero(inside & occurs)
        pixels = {images.ids[row]: boxes[row] * np.tile(images.sizes[row], 2) for row in rows}
        ranked.append(Found(str(pattern), category, f1[pattern], pixels, float(np.median(area(boxes[rows])))))
    return judge(ranked, context.categories, context.boxes, context.keypoints)
