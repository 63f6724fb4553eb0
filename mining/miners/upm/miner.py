"""The UPM miner: one `object` pattern and K `part` patterns for the whole collection."""

import numpy as np
import torch
from pydantic import Field
from torch.nn.functional import normalize

from mining.boxes import peak_boxes
from mining.features.maps import Features
from mining.features.tokens import as_tensor, mean_token, spherical_kmeans, unit_tokens
from mining.miners.base import Arrays, Description, Detections, Miner, Sample, Task
from mining.settings import Options


class UpmOptions(Options):
    parts: int = Field(4, ge=1, le=32)


class Upm(Miner[UpmOptions]):
    options_type = UpmOptions
    collection_wide = True

    def prepare(self, sample: Sample, seed: int) -> Arrays:
        maps = sample.features.maps
        mean = mean_token(maps)
        tokens = unit_tokens(maps, mean)
        inside = torch.zeros(maps.shape[1:3], dtype=torch.bool, device=tokens.device)
        inside[1:-1, 1:-1] = True
        unlike_border = -(tokens * tokens[:, ~inside.flatten()].mean(1, keepdim=True)).sum(-1)
        objects = _stretched(unlike_border) > 0.5
        direction = tokens[objects].mean(0) - tokens[~objects].mean(0)
        support = _stretched(tokens @ direction)
        random = np.random.default_rng(seed)
        parts = spherical_kmeans(_relative(tokens, support)[support > 0.5], self.options.parts, random, 20)
        return {"mean": mean, "direction": direction.cpu().numpy(), "parts": parts.cpu().numpy()}

    def fit(self, task: Task) -> Arrays:
        part = np.arange(self.options.parts + 1)
        return {"part": part, "threshold": np.where(part == 0, 0.5, 0.3).astype(np.float32)}

    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        tokens = unit_tokens(features.maps, shared["mean"])
        support = _stretched(tokens @ as_tensor(shared["direction"]))
        parts = _relative(tokens, support) @ as_tensor(shared["parts"]).T * (support > 0.5)[..., None]
        maps = torch.cat([support[:, None], parts.mT], dim=1).unflatten(2, features.maps.shape[1:3])
        return maps.cpu().numpy()[:, detectors["part"]]

    def detect(self, shared: Arrays, detectors: Arrays, features: Features) -> Detections:
        maps = self.respond(shared, detectors, features)
        boxes = peak_boxes(maps.reshape(-1, *maps.shape[2:]), 0.45)
        return Detections(maps.max(axis=(2, 3)), boxes.reshape(*maps.shape[:2], 4))

    def describe(self, detector: Arrays) -> Description:
        part = int(detector["part"])
        return Description("part", {"part": part}) if part else Description("object")


def _stretched(values: torch.Tensor) -> torch.Tensor:
    values = values - values.amin(1, keepdim=True)
    return values / values.amax(1, keepdim=True).clamp_min(1e-6)


def _relative(tokens: torch.Tensor, support: torch.Tensor) -> torch.Tensor:
    weights = normalize((support > 0.5).float(), p=1, dim=1)
    return normalize(tokens - weights[:, None] @ tokens, dim=-1)
