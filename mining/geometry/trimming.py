"""Boxes around regions, which a few stray cells do not stretch."""

import numpy as np


def trimmed_boxes(weights: np.ndarray, stray: float) -> np.ndarray:
    """For [maps, rows, columns], boxes as shares of the map that leave the share `stray` of it beyond each edge.

    A map without weight gets an empty box.
    """
    totals = np.maximum(weights.sum(axis=(1, 2)), 1e-12)[:, None]
    profiles = [weights.sum(axis=axis) / totals for axis in (1, 2)]
    edges = [_quantile(profile, share) for share in (stray, 1 - stray) for profile in profiles]
    return np.stack(edges, axis=1) * weights.any(axis=(1, 2)).reshape(-1, 1)


def _quantile(profiles: np.ndarray, share: float) -> np.ndarray:
    """Where, from 0 to 1, each row's mass reaches `share`, if it is spread evenly within a cell."""
    before = profiles.cumsum(axis=1) - profiles
    return np.clip((share - before) / np.maximum(profiles, 1e-9), 0, 1).mean(axis=1)
