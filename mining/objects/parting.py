"""Parting objects that touch: a region is cut between two columns where each side looks like an object of its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mining.objects.tokens import covariance, flat, places, unit

FEWEST_CELLS = 8  # of a region that is learned from, or cut
_SMALLEST_SIDE, _NARROWEST_SIDE = 0.15, 2  # as a share of the region's cells, and in columns
_FREQUENCIES = 5  # of the cosines that describe a place, along each axis
_TEMPERATURE = 0.1
_LEAST_SPREAD = 0.1  # of the first cue: where all objects are alike, a slight difference would count as a great one
# A cut is made where this sum of its cues is above the threshold. docs/objects.md says where the figures come from.
_CUE_WEIGHTS, _THRESHOLD = np.array([1.0, 3.7, 3.9]), 2.0

Region = tuple[np.ndarray, np.ndarray]  # an image's grid of unit tokens, and some of its cells as flat indices


class Parter(NamedTuple):
    """What regions, most of which are single objects, show about how tokens vary within one object."""

    position: np.ndarray  # [cosines, channels]: what a token owes to its place in the image
    rightward: np.ndarray  # [channels]: gives how far right a token lies in its object
    precision: np.ndarray  # [channels, channels]: the inverse of the covariance within an object
    usual: np.ndarray  # the mean and standard deviation of the first cue

    @staticmethod
    def fit(regions: Sequence[Region]) -> "Parter | None":
        """None if the regions are too few or too small to learn from."""
        regions = [(grid, cells) for grid, cells in regions if len(cells) >= FEWEST_CELLS]
        # Regions that the covariance has seen look too ordinary, so a quarter is kept for the cue's usual range.
        learned, spared = [region for number, region in enumerate(regions) if number % 4], regions[::4]
        if len(spared) < 2:
            return None
        position = _position_effects(regions)
        tokens = [_variation(grid, cells, position) for grid, cells in learned]
        offsets = [_standardised(cells % grid.shape[1]) for grid, cells in learned]
        weights = [len(each) ** -0.25 for each in tokens]  # large regions are the likeliest to hold several objects
        weighted = [weight * each for weight, each in zip(weights, tokens, strict=True)]
        trend = sum(weight * own @ each for weight, own, each in zip(weights, offsets, weighted, strict=True))
        rightward = np.linalg.solve(covariance(weighted, 0.15), trend / sum(map(len, tokens))).astype(np.float32)
        parter = Parter(position, rightward, np.linalg.inv(covariance(tokens, 3)), np.array([0.0, 1.0]))
        first = np.concatenate([parter.cuts(*region)[1][:, 0] for region in spared])
        return (
            parter._replace(usual=np.array([first.mean(), max(first.std(), _LEAST_SPREAD)])) if len(first) > 1 else None
        )

    def parts(self, grid: np.ndarray, cells: np.ndarray) -> list[np.ndarray]:
        """The cells of each object in a region, from left to right."""
        if len(cells) < FEWEST_CELLS:
            return [cells]
        lefts, cues = self.cuts(grid, cells)
        merits = cues @ _CUE_WEIGHTS
        if merits.max(initial=-np.inf) <= _THRESHOLD:
            return [cells]
        left = lefts[merits.argmax()]
        return self.parts(grid, cells[left]) + self.parts(grid, cells[~left])

    def cuts(self, grid: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each possible cut, which cells lie to its left, [cuts, cells], and its three cues, [cuts, 3].

        1. The sides differ in a way in which the parts of one object seldom do.
        2. The tokens' places in their object are explained better by two objects than by one.
        3. The sides repeat each other in the same order, while the halves of one object mirror each other.
        """
        columns = cells % grid.shape[1]
        lefts = columns < np.arange(columns.min() + _NARROWEST_SIDE, columns.max() + 2 - _NARROWEST_SIDE)[:, None]
        smaller = np.minimum(lefts.sum(axis=1), (~lefts).sum(axis=1))
        lefts = lefts[smaller >= max(_SMALLEST_SIDE * len(cells), 3)]
        if not len(lefts):
            return lefts, np.zeros((0, 3))
        tokens = _variation(grid, cells, self.position)

        differences = unit(lefts.astype(np.float32) @ tokens)
        unusual = np.log((differences @ self.precision * differences).sum(axis=1) + 1e-12)

        told, offsets = tokens @ self.rightward, columns - _side_means(lefts, columns)
        offsets /= np.sqrt(_side_means(lefts, offsets**2)) + 0.3
        error_as_two = ((told - _side_means(lefts, told) - offsets) ** 2).mean(axis=1)
        explained = ((told - _standardised(columns)) ** 2).mean() - error_as_two

        likeness = np.exp(unit(tokens) @ unit(tokens).T / _TEMPERATURE)
        in_left, in_right = (((side * offsets) @ likeness) / (side @ likeness) for side in (lefts, ~lefts))
        repeating = (np.where(lefts, in_right, in_left) * offsets).mean(axis=1)
        return lefts, np.column_stack([(unusual - self.usual[0]) / self.usual[1], explained, repeating])


def _cosines(grid: np.ndarray) -> np.ndarray:
    """[cells, cosines]: a smooth basis of the places in an image."""
    across, down = np.cos(np.pi * places(grid).T[..., None] * np.arange(_FREQUENCIES, dtype=np.float32))
    return (across[:, :, None] * down[:, None]).reshape(len(across), -1)


def _position_effects(regions: Sequence[Region]) -> np.ndarray:
    """[cosines, channels], by least squares. Lying in the region is a term too, or the centre would mean "object"."""
    gram, moments = np.zeros((2, 1, 1))
    for grid, cells in regions:
        terms = np.column_stack([_cosines(grid), np.isin(np.arange(len(flat(grid))), cells)])
        gram, moments = gram + terms.T @ terms, moments + terms.T @ flat(grid)
    return np.linalg.lstsq(gram, moments, rcond=1e-4)[0][:-1].astype(np.float32)


def _variation(grid: np.ndarray, cells: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The cells' tokens, less what they share and what they owe to their places in the image."""
    tokens = flat(grid)[cells] - _cosines(grid)[cells] @ position
    return tokens - tokens.mean(axis=0)


def _standardised(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean()) / (columns.std() + 0.3)  # a cell has a width of its own


def _side_means(lefts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[cuts, cells]: the mean of the values on each cell's side of each cut."""
    left, right = (
        (side * values).sum(axis=1, keepdims=True) / side.sum(axis=1, keepdims=True) for side in (lefts, ~lefts)
    )
    return np.where(lefts, left, right)
