"""Every place where a pattern occurs in an image, and not only the best."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mining.geometry.boxes import centres, holds
from mining.geometry.regions import peak_boxes

# Heights are shares of the way from a map's median to its peak.
_PARTING_HEIGHT = 0.6  # two places are two instances if the response falls below this between them
_LEAST_HEIGHT = 0.75  # a lower peak only resembles the pattern, as a tail does a wing
_SPOT_HEIGHT = 0.4  # in place of both for spots, which differ much in strength
_NEIGHBOURS = np.pad(np.ones((1, 3, 3), bool), ((1, 1), (0, 0), (0, 0)))  # also diagonal ones, within one map


class Instances(NamedTuple):
    """One entry an instance."""

    image: np.ndarray
    pattern: np.ndarray
    score: np.ndarray
    box: np.ndarray  # [instances, 4]: left, top, right, bottom as shares of the image

    @staticmethod
    def joined(parts: Sequence["Instances"]) -> "Instances":
        empty = Instances(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0, "f"), np.zeros((0, 4), "f"))
        return Instances(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def take(self, chosen: np.ndarray) -> "Instances":
        return Instances(*(values[chosen] for values in self))

    def numbers(self) -> np.ndarray:
        """0 for the first of each image and pattern, 1 for the next, and so on. Those must be together."""
        starts = (np.diff(self.image, prepend=-1) != 0) | (np.diff(self.pattern, prepend=-1) != 0)
        positions = np.arange(len(starts))
        return positions - np.maximum.accumulate(positions * starts)


def map_instances(
    maps: np.ndarray, thresholds: np.ndarray, levels: np.ndarray, is_spot: np.ndarray | bool = False
) -> Instances:
    """The peaks of [images, patterns, rows, columns] that reach their pattern's threshold, boxed at its level.

    The threshold of a spot is for an image's strongest. The others there score between the two, by their height.
    """
    peaks = maps.max(axis=(2, 3))
    image, pattern = np.nonzero(peaks >= thresholds)
    found = maps[image, pattern]
    best = Instances(image, pattern, peaks[image, pattern], peak_boxes(found, levels[pattern]))
    if not len(found):
        return best
    least, is_spot = thresholds[pattern], np.broadcast_to(is_spot, len(levels))[pattern]
    source, alone, shares = _further_peaks(found, np.where(is_spot, -np.inf, least), is_spot)
    scores, spots = alone.max(axis=(1, 2)), is_spot[source] & np.isfinite(least[source])
    scores[spots] = least[source[spots]] + shares[spots] * (best.score - least)[source[spots]]
    further = Instances(image[source], pattern[source], scores, peak_boxes(alone, levels[pattern[source]]))
    return suppressed(Instances.joined([best, further]))


def _further_peaks(maps: np.ndarray, thresholds: np.ndarray, is_spot: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each high peak but the highest of [maps, rows, columns]: its map, that map with it alone, and its height."""
    flat = maps.reshape(len(maps), -1)
    floors = np.median(flat, axis=1)[:, None, None]
    heights = flat.max(axis=1)[:, None, None] - floors
    parting, least = np.where(is_spot, _SPOT_HEIGHT, [[_PARTING_HEIGHT], [_LEAST_HEIGHT]])[..., None, None].astype("f")
    regions, _ = ndimage.label(maps >= floors + parting * heights, _NEIGHBOURS)
    best = regions.reshape(flat.shape)[np.arange(len(maps)), flat.argmax(axis=1)][:, None, None]
    high = (maps >= np.maximum(floors + least * heights, thresholds[:, None, None])) & (regions != best)
    labels, firsts = np.unique(regions[high], return_index=True)
    source = np.nonzero(high)[0][firsts]
    own = regions[source] == labels[:, None, None]
    others = ndimage.binary_dilation((regions[source] > 0) & ~own, _NEIGHBOURS) & ~own
    alone = np.where(others, floors[source], maps[source])
    return source, alone, ((alone - floors[source]) / np.maximum(heights[source], 1e-12)).max(axis=(1, 2))


def suppressed(instances: Instances) -> Instances:
    """By image and pattern, best first, without those whose centre lies in a better one's box, or the reverse."""
    ordered = instances.take(np.lexsort((-instances.score, instances.pattern, instances.image)))
    group = np.cumsum(ordered.numbers() == 0) - 1
    kept, waiting = np.zeros(len(group), bool), np.arange(len(group))
    while len(waiting):  # each round keeps the best that is left of every image and pattern
        _, firsts, of_group = np.unique(group[waiting], return_index=True, return_inverse=True)
        kept[waiting[firsts]] = True
        boxes, better = ordered.box[waiting], ordered.box[waiting[firsts]][of_group]
        waiting = waiting[~(kept[waiting] | holds(better, centres(boxes)) | holds(boxes, centres(better)))]
    return ordered.take(kept)
