"""Regions of a map: the object's connected component, and the paper's k-means parts within it."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn.functional import interpolate, normalize

from mining.features.tokens import as_tensor
from mining.geometry.trimming import trimmed_boxes
from mining.miners.upm.support import cell_centres

_ZOOM = 3  # odd, so that each cell's centre is a point of the finer grid
_STRAY_SHARE = 0.004  # of a region's sum may lie beyond each edge of its box
_KMEANS_ROUNDS = 10


def largest_regions(maps: torch.Tensor, shape: tuple[int, ...], level: float) -> tuple[torch.Tensor, np.ndarray]:
    """In each of [maps, cells], the connected area above `level` with the greatest sum: its cells as 1, and its box.

    Maps are enlarged first, so that edges fall between cells. Where nothing is above `level`, both are all zero.
    """
    fine = interpolate(maps.unflatten(1, shape)[:, None], scale_factor=_ZOOM, mode="bilinear")[:, 0].cpu().numpy()
    for values in fine:
        labels, _ = ndimage.label(values > level)
        sums = np.bincount(labels.ravel(), values.ravel())
        values *= labels == 1 + sums[1:].argmax() if len(sums) > 1 else 0
    cells = fine[:, _ZOOM // 2 :: _ZOOM, _ZOOM // 2 :: _ZOOM] > 0
    return as_tensor(cells).flatten(1).float(), trimmed_boxes(fine, _STRAY_SHARE)


def kmeans_distances(support: torch.Tensor, cells: torch.Tensor, shape: tuple[int, ...], count: int) -> torch.Tensor:
    """k-means on (x, y, support) of each image's object `cells`: [images, count, cells] squared distances to centres.

    It starts from the peak and then the farthest cells, so an image's parts depend on neither a seed nor its batch.
    """
    height = normalize(support, p=torch.inf, dim=1) / max(shape)
    points = torch.cat([cell_centres(shape).expand(len(support), -1, -1), height[..., None]], dim=2)
    images = torch.arange(len(points))
    centres = points[images, (support * cells).argmax(1)][:, None]
    while centres.shape[1] < count:
        farthest = (_squared_distances(points, centres).amin(1) * cells).argmax(1)
        centres = torch.cat([centres, points[images, farthest][:, None]], dim=1)
    for _ in range(_KMEANS_ROUNDS):
        members = memberships(-_squared_distances(points, centres), cells)
        centres = torch.where(members.sum(2, keepdim=True) > 0, region_means(points, members), centres)
    return _squared_distances(points, centres)


def memberships(affinities: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
    """1 where an object cell has the greatest of its [images, regions, cells] affinities."""
    return torch.zeros_like(affinities).scatter_(1, affinities.max(1, keepdim=True).indices, cells[:, None])


def region_means(values: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
    """[images, regions, channels] from [images, cells, channels]. Zero for an empty region."""
    return normalize(members, p=1, dim=2) @ values


def _squared_distances(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    return torch.cdist(centres, points, compute_mode="donot_use_mm_for_euclid_dist").square_()
