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
_DROPOUT = 0.5


def fit_classifier(grids: Sequence[np.ndarray], labels: np.ndarray, exclusive: bool) -> np.ndarray:
    """[channels + 1, categories + 1]: the weights, and last the bias, of the log odds against the background.

    `grids` hold unit tokens, and `labels` says which of [images, categories + 1] are present. The last column stands
    for objects of other groups' categories.
    """
    maps = _seed_maps(grids, labels)
    for _ in range(_ROUNDS):
        classifier = _train(grids, labels, maps, _WEIGHT_DECAY, dropout=0)
        maps = [_own_maps(grid, classifier, own, exclusive) for grid, own in zip(grids, labels, strict=True)]
    # Decay keeps self-training from drifting, but leaves rare categories faint. Dropout does not.
    return _train(grids, labels, maps, 0, _DROPOUT)


def category_maps(grid: np.ndarray, classifiers: Sequence[np.ndarray]) -> np.ndarray:
    """[rows, columns, categories]: the probability of each category of each group's classifier.

    Together they have at most what the likeliest group gives to objects: summed over thousands of categories, faint
    probabilities would leave no background.
    """
    groups = [_probabilities(_odds(grid, classifier)) for classifier in classifiers]
    foreground = np.max([each.sum(axis=2, keepdims=True) for each in groups], axis=0)
    maps = np.concatenate([each[..., :-1] for each in groups], axis=2)
    return diffused(grid, maps * np.minimum(foreground / maps.sum(axis=2, keepdims=True), 1))


def labelled_maps(grid: np.ndarray, classifiers: Sequence[np.ndarray], own: np.ndarray, exclusive: bool) -> np.ndarray:
    """As `category_maps`, for an image's `own` categories, a mask, which compete with no others."""
    masks = np.split(own, np.cumsum([classifier.shape[1] - 1 for classifier in classifiers])[:-1])
    groups = [(classifier, np.append(mask, False)) for classifier, mask in zip(classifiers, masks, strict=True)]
    groups = [group for group in groups if group[1].any()] or groups[:1]
    classifier, columns = map(np.hstack, zip(*groups, strict=True))
    return _own_maps(grid, classifier, columns, exclusive)


def _own_maps(grid: np.ndarray, classifier: np.ndarray, own: np.ndarray, exclusive: bool) -> np.ndarray:
    """Where categories are `exclusive`, such as species, whatever looks like another one is the image's own.

    A tail does not tell them apart, but belongs to the bird.
    """
    odds = _odds(grid, classifier)
    return diffused(
        grid, _probabilities(odds.sum(2, keepdims=True) if exclusive and own.sum() == 1 else odds[..., own])
    )


def _odds(grid: np.ndarray, classifier: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(flat(grid) @ classifier[:-1] + classifier[-1], -30, 30)).reshape(*grid.shape[:2], -1)


def _probabilities(odds: np.ndarray) -> np.ndarray:
    return odds / (1 + odds.sum(axis=2, keepdims=True))


def _seed_maps(grids: Sequence[np.ndarray], labels: np.ndarray) -> list[np.ndarray]:
    """For each image, a map of each of its categories: a linear discriminant, times the objectness.

    Regressing on all labels at once gives each of two categories that occur together its own direction.
    """
    tokens, objectness = list(map(flat, grids)), _objectness(grids)
    pooled = unit(np.stack([weights.ravel() @ own for own, weights in zip(tokens, objectness, strict=True)]))
    present = labels.astype(np.float32)
    effects = np.linalg.solve(present.T @ present + np.eye(labels.shape[1], dtype=np.float32), present.T @ pooled)
    directions = np.linalg.solve(covariance(tokens, 0.3), effects.T)
    everywhere = present.min(axis=0) > 0  # with nothing to contrast them with, objectness alone does better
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
    heights = flat(maps) / np.maximum(maps.max(axis=(0, 1)), 1e-12)
    heights = np.column_stack([heights, np.full(len(heights), _BACKGROUND_LEVEL)])
    labels = np.zeros((len(heights), len(own) + 1), np.float32)
    labels[:, np.append(own, True)] = softmax(_LABEL_SHARPNESS * heights, axis=1)
    return labels


def _train(
    grids: Sequence[np.ndarray], labels: np.ndarray, maps: Sequence[np.ndarray], decay: float, dropout: float
) -> np.ndarray:
    """Softmax regression on the maps' pseudo-labels, by Adam."""
    targets = np.concatenate([_pseudo_labels(each, own) for each, own in zip(maps, labels, strict=True)])
    cells = [cell for grid in grids for cell in flat(grid)]  # views: a joined copy would double the memory
    weights = np.zeros((len(cells[0]) + 1, targets.shape[1]), np.float32)
    momentum, scale, random = np.zeros_like(weights), np.zeros_like(weights), np.random.default_rng(0)
    for step in range(1, _STEPS + 1):
        chosen = random.integers(len(cells), size=_TOKENS_A_STEP)
        tokens = np.array([cells[cell] for cell in chosen])
        if dropout:
            tokens *= (random.random(tokens.shape, np.float32) >= dropout) / np.float32(1 - dropout)
        errors = (softmax(tokens @ weights[:-1] + weights[-1], axis=1) - targets[chosen]) / len(chosen)
        gradient = np.vstack([tokens.T @ errors + decay / labels.shape[1] * weights[:-1], errors.sum(axis=0)])
        momentum += 0.1 * (gradient - momentum)
        scale += 0.001 * (gradient**2 - scale)
        direction = momentum / (1 - 0.9**step) / (np.sqrt(scale / (1 - 0.999**step)) + 1e-8)
        weights -= _LEARNING_RATE * (1 - (step - 1) / _STEPS) * direction
    return weights[:, :-1] - weights[:, -1:]
