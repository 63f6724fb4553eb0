"""The object of each image: its support map, its cells and its box, and whether it is there at all."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cosine_similarity, max_pool2d

from mining.features.maps import Images
from mining.features.tokens import as_tensor, mean_token, unit_tokens
from mining.miners.base import Arrays
from mining.miners.upm import support
from mining.miners.upm.options import UpmOptions
from mining.miners.upm.regions import largest_regions, region_means

LEAST_CONTRAST = 0.35  # as a share of the sample's mean contrast between object and surroundings
# The cosine distance from its surroundings that no region of a blank, a gradient or noise reaches.
_LEAST_DISTANCE = {"tokens": 0.12, "channels": 0.25}
_LEAST_SHARE_OF_LARGEST = 0.25  # a smaller region is more often clutter than a second object
_CELLS_AT_ONCE = 2048  # transactions take many times the memory of their features, and should stay in the CPU's cache


@dataclass(frozen=True)
class Objects:
    """Of a batch of images. An image without an object has no cells and an empty box."""

    shape: tuple[int, ...]  # rows and columns
    tokens: torch.Tensor  # [images, cells, channels], centred and of unit length
    support: torch.Tensor  # [images, cells]
    cells: torch.Tensor  # [images, cells]: 1 on the object
    boxes: np.ndarray  # [images, 4]
    contrast: torch.Tensor  # [images, channels]: the object's mean feature less that of its surroundings

    def __getitem__(self, images: Images) -> "Objects":
        by_image = self.tokens, self.support, self.cells, self.boxes, self.contrast
        return Objects(self.shape, *(values[images] for values in by_image))  # type: ignore[arg-type]


def fit_objects(maps: np.ndarray, options: UpmOptions) -> tuple[Arrays, Objects]:
    """What `find_objects` needs, learnt from a sample, and the objects in that sample."""
    shared = {"mean": mean_token(maps)}
    tokens = unit_tokens(maps, shared["mean"])
    if (options.transactions or ("tokens" if np.any(maps[:1] < 0) else "channels")) == "tokens":
        shared["probe"] = _fit_probe(maps, tokens)
    else:
        counts = [support.activation_transactions(maps[batch]).sum(0) for batch in _batches(maps)]
        kept = support.central_maps(torch.stack(counts).sum(0), maps.shape[1:3], options.kept_maps)
        shared["kept_maps"] = kept.cpu().numpy()
    supports = _support_maps(shared, maps, tokens)
    shared["min_support"] = np.array([options.min_support or support.otsu_threshold(supports)], np.float32)
    objects = _objects(shared, maps, tokens, supports)
    usual = objects.contrast.mean(0)
    shared["usual_contrast"] = (usual / usual.square().sum().clamp_min(1e-12)).cpu().numpy()
    return shared, objects


def find_objects(maps: np.ndarray, shared: Arrays) -> Objects:
    tokens = unit_tokens(maps, shared["mean"])
    return _objects(shared, maps, tokens, _support_maps(shared, maps, tokens))


def each_object(maps: np.ndarray, shared: Arrays, largest: Objects) -> Iterator[Objects]:
    """The largest object of each image, then the next largest, while some image has one of a comparable size."""
    objects, supports = largest, largest.support
    while objects.cells.any():
        yield objects
        # With its rim, which would otherwise pass for another object.
        taken = max_pool2d(objects.cells.unflatten(1, objects.shape), 3, stride=1, padding=1).flatten(1)
        supports = supports * (1 - taken) * objects.cells.any(1, keepdim=True)
        objects = _objects(shared, maps, largest.tokens, supports, _LEAST_SHARE_OF_LARGEST * largest.cells.sum(1))


def object_scores(shared: Arrays, objects: Objects) -> torch.Tensor:
    """1 where the object stands out from its surroundings as the sample's do on average, and 0 where it does not."""
    return objects.contrast @ as_tensor(shared["usual_contrast"])


def transaction_kind(shared: Arrays) -> str:
    return "tokens" if "probe" in shared else "channels"


def _fit_probe(maps: np.ndarray, tokens: torch.Tensor) -> np.ndarray:
    """First on a rough guess, and then on the support maps that this gives, which follow outlines better."""
    rough = support.foreground_probe(tokens, support.rough_foreground(maps)).cpu().numpy()
    return support.foreground_probe(tokens, _support_maps({"probe": rough}, maps, tokens)).cpu().numpy()


def _support_maps(shared: Arrays, maps: np.ndarray, tokens: torch.Tensor) -> torch.Tensor:
    if transaction_kind(shared) == "tokens":
        probe = as_tensor(shared["probe"])
        return torch.cat([support.token_support(tokens[batch], probe) for batch in _batches(maps)])
    kept = as_tensor(shared["kept_maps"])[None]
    return torch.cat([support.support(support.activation_transactions(maps[batch]), kept) for batch in _batches(maps)])


def _objects(
    shared: Arrays, maps: np.ndarray, tokens: torch.Tensor, supports: torch.Tensor, fewest_cells: torch.Tensor | int = 0
) -> Objects:
    cells, boxes = largest_regions(supports, maps.shape[1:3], float(shared["min_support"][0]))
    sides = torch.stack([cells, 1 - cells], dim=1)
    means = [region_means(as_tensor(maps[batch]).flatten(1, 2).float(), sides[batch]) for batch in _batches(maps)]
    inside, outside = torch.cat(means).unbind(1)
    distinct = (cells.sum(1) > fewest_cells) & (
        1 - cosine_similarity(inside, outside) >= _LEAST_DISTANCE[transaction_kind(shared)]
    )
    kept = distinct[:, None]
    return Objects(
        maps.shape[1:3], tokens, supports, cells * kept, boxes * kept.cpu().numpy(), (inside - outside) * kept
    )


def _batches(maps: np.ndarray) -> list[slice]:
    step = max(_CELLS_AT_ONCE // (maps.shape[1] * maps.shape[2]), 1)
    return [slice(start, start + step) for start in range(0, len(maps), step)]
