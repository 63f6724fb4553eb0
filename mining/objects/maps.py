"""Category maps: a linear classifier of tokens, seeded from image labels and then trained on its own output."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, softmax

from mining.objects.tokens import covariance, diffused, flat, places, unit

_CENTRE, _RIM = 1 / 6, 0.42  # how far from the image's middle the one ends and the other begins
_BACKGROUND_LEVEL = 0.45  # of a map's peak
_LABEL_SHARPNESS = 20
_ROUNDS = 6
_STEPS, _TOKENS_A_STEP, _LEARNING_RATE = 80, 2048, 0.6
_WEIGHT_DECAY = 2e-3  # shared among the categories, as the tokens are


def fit_classifier(grids: Sequence[np.ndarray], labels: np.ndarray, exclusive: bool) -> np.ndarray:
    """[channels + 1, categories]: the weights, and last the bias, of each category's log odds against the background.

    `grids` hold unit tokens, and `labels` says which of [images, categories] are present.
    """
    classifier = _train(grids, labels, _seed_maps(grids, labels))
    for _ in range(_ROUNDS):
        maps = [labelled_maps(grid, classifier, own, exclusive) for grid, own in zip(grids, labels, strict=True)]
        classifier = _train(grids, labels, maps)
    return classifier


def category_maps(grid: np.ndarray, classifier: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """[rows, columns, categories]: the probability of each. The rest is the background's.

    `groups` numbers, in rising order, the categories that were fitted together. A cell is as likely to be an object
    as its likeliest group says: summed over thousands of categories, faint odds would leave no background.
    """
    if not classifier.shape[1]:
        return np.zeros((*grid.shape[:2], 0), np.float32)
    odds = np.exp(np.clip(flat(grid) @ classifier[:-1] + classifier[-1], -40, 40))
    starts = [0] if groups is None else np.flatnonzero(np.diff(groups, prepend=-1))
    foreground = np.add.reduceat(odds, starts, axis=1).max(axis=1, keepdims=True)
    shares = odds / odds.sum(axis=1, keepdims=True)
    return diffused(grid, (shares * (foreground / (1 + foreground))).reshape(*grid.shape[:2], -1))


def labelled_maps(
    grid: np.ndarray, classifier: np.ndarray, own: np.ndarray, exclusive: bool, groups: np.ndarray | None = None
) -> np.ndarray:
    """The maps of an image's `own` categories, a mask, which compete with no others.

    Where categories are `exclusive`, such as species, whatever looks like another one is the image's own: a tail does
    not tell them apart, but belongs to the bird.
    """
    if exclusive and own.sum() == 1:
        return category_maps(grid, classifier, groups).sum(axis=2, keepdims=True)
    return category_maps(grid, classifier[:, own])


def _seed_maps(grids: Sequence[np.ndarray], labels: np.ndarray) -> list[np.ndarray]:
    """For each image, a map of each of its categories: a linear discriminant, times the objectness.

    Regressing on all labels at once gives each of two categories that occur together its own direction.
    """
    tokens, objectness = list(map(flat, grids)), _objectness(grids)
    pooled = unit(np.stack([weights.ravel() @ own for own, weights in zip(tokens, objectness, strict=True)]))
    present = labels.astype(np.float32)
    effects = np.linalg.solve(present.T @ present + np.eye(labels.shape[1], dtype=np.float32), present.T @ pooled)
    directions = np.linalg.solve(covariance(tokens, 0.3), effects.T)
    everywhere = labels.all(axis=0)  # with nothing to contrast them with, objectness alone does better
    return [
        np.where(everywhere[own], 1, np.maximum(diffused(grid, grid @ directions[:, own]), 0)) * weights
        for grid, own, weights in zip(grids, labels, objectness, strict=True)
    ]


def _objectness(grids: Sequence[np.ndarray]) -> list[np.ndarray]:
    """[rows, columns, 1] from 0 to 1: how much a cell looks like images' centres, and not like their rims."""
    contrast = sum(_centre_less_rim(grid) @ flat(grid) for grid in grids)
    direction = np.linalg.solve(covariance(list(map(flat, grids)), 1), contrast)
    maps = [diffused(grid, grid @ direction[:, None]) for grid in grids]
    values = np.concatenate(maps, axis=None)
    middle, spread = values.mean(), values.std() + 1e-12
    return [expit(2 * (each - middle) / spread) for each in maps]


def _centre_less_rim(grid: np.ndarray) -> np.ndarray:
    distance = np.abs(places(grid) - 0.5).max(axis=1)
    centre, rim = distance <= max(_CENTRE, distance.min()), distance >= min(_RIM, distance.max())
    return (centre / centre.sum() - rim / rim.sum()).astype(np.float32)


def _pseudo_labels(maps: np.ndarray, own: np.ndarray) -> np.ndarray:
    """[cells, categories + 1], the background last. Each of an image's categories is somewhere: where its map peaks."""
    cells = maps.shape[0] * maps.shape[1]
    heights = maps.reshape(cells, -1) / np.maximum(maps.max(axis=(0, 1)), 1e-12) if own.any() else np.zeros((cells, 0))
    labels = np.zeros((cells, len(own) + 1), np.float32)
    heights = np.column_stack([heights, np.full(cells, _BACKGROUND_LEVEL)])
    labels[:, np.append(own, True)] = softmax(_LABEL_SHARPNESS * heights, axis=1)
    return labels


def _train(grids: Sequence[np.ndarray], labels: np.ndarray, maps: Sequence[np.ndarray]) -> np.ndarray:
    """Softmax regression on the maps' pseudo-labels, by Adam."""
    targets = np.concatenate([_pseudo_labels(each, own) for each, own in zip(maps, labels, strict=True)])
    cells = [cell for grid in grids for cell in flat(grid)]  # views: a joined copy would double the memory
    weights = np.zeros((len(cells[0]) + 1, targets.shape[1]), np.float32)
    momentum, scale, random = np.zeros_like(weights), np.zeros_like(weights), np.random.default_rng(0)
    for step in range(1, _STEPS + 1):
        chosen = random.integers(len(cells), size=_TOKENS_A_STEP)
        tokens = np.array([cells[cell] for cell in chosen])
        errors = (softmax(tokens @ weights[:-1] + weights[-1], axis=1) - targets[chosen]) / len(chosen)
        gradient = np.vstack([tokens.T @ errors + _WEIGHT_DECAY / labels.shape[1] * weights[:-1], errors.sum(axis=0)])
        momentum += 0.1 * (gradient - momentum)
        scale += 0.001 * (gradient**2 - scale)
        direction = momentum / (1 - 0.9**step) / (np.sqrt(scale / (1 - 0.999**step)) + 1e-8)
        weights -= _LEARNING_RATE * (1 - (step - 1) / _STEPS) * direction
    return weights[:, :-1] - weights[:, -1:]
