"""Two roughly aligned pictures, brought into one frame and one set of colours."""

from typing import NamedTuple

import cv2
import numpy as np

from mining.collection.copies.alignment import MIN_OVERLAP, is_plausible
from mining.collection.copies.pixels import (
    blurred_within,
    content_of,
    grey_of,
    overlap_of,
    shrunk,
    squashed,
    warped,
    warped_mask,
    zoom_of,
)
from mining.collection.decoding import decode

_SIDE, _SMALLEST_SIDE = 128, 24
_REFINING_SIDE, _REFINING_STEPS = 64, 6
_COLOUR_SAMPLES = 600
_LUMA = np.array([0.299, 0.587, 0.114])


class Overlay(NamedTuple):
    """Arrays are [side, side], in the frame of the wider view."""

    predicted: np.ndarray  # float32 grey levels of one picture, given the other's colours
    actual: np.ndarray  # float32 grey levels of the other
    shared: np.ndarray  # the mask of what both show
    transform: np.ndarray  # from the wider view to the closer one
    colour_change: float  # the mean, in levels of the channel that changed most


def picture_of(data: bytes) -> np.ndarray:
    """An image file as a small uint8 square, [side, side, 3]. It is not enlarged, unless it is tiny."""
    pixels = np.asarray(decode(data, at_least=_SIDE).image)
    return squashed(pixels, int(np.clip(np.sqrt(pixels.shape[0] * pixels.shape[1]), _SMALLEST_SIDE, _SIDE)))


def overlay_of(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> Overlay | None:
    """None if the pictures share too little once the transform is refined."""
    if zoom_of(transform) < 1:
        first, second, transform = second, first, cv2.invertAffineTransform(transform)
    # Both get the same number of pixels for what they share.
    side = max(min(len(first), round(len(second) * zoom_of(transform))), _SMALLEST_SIDE)
    first, second = squashed(first, side), squashed(second, round(side / zoom_of(transform)))
    greys = grey_of(first), grey_of(second)
    contents = content_of(greys[0]), content_of(greys[1])
    transform = _refined(*greys, contents[0] & warped_mask(contents[1], transform, side), transform)
    shared = shrunk(contents[0] & warped_mask(contents[1], transform, side))
    if not is_plausible(transform) or overlap_of(transform) < MIN_OVERLAP or shared.sum() < _SMALLEST_SIDE:
        return None
    second = warped(second, transform, side)
    places = np.flatnonzero(shared)[:: shared.sum() // _COLOUR_SAMPLES | 1]
    # Blurred, because compression and resampling change the colours at edges.
    one, other = (cv2.blur(picture, (3, 3)).reshape(-1, 1, 3)[places] for picture in (first, second))
    # Greying and clipping cannot be undone, so only one direction may work.
    _, colour_map, source, target = min(
        (*_fit_colours(one, other), first, second), (*_fit_colours(other, one), second, first), key=lambda fit: fit[0]
    )
    predicted = ((colour_map @ _LUMA).astype(np.float32) @ _colour_terms(source)).reshape(side, side)
    changes = cv2.absdiff(one, other).max(axis=(1, 2))
    contrast = np.abs(one - np.median(one, axis=0)).max(axis=(1, 2)) + 1  # A plain ground may stay as it was.
    change = float(changes @ contrast / contrast.sum())
    return Overlay(predicted, grey_of(target), shared, transform, change)


def _refined(first: np.ndarray, second: np.ndarray, shared: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """The transform after robust Gauss-Newton steps on grey images (inverse compositional Lucas-Kanade)."""
    side = min(len(first), _REFINING_SIDE)
    first, second = squashed(first, side), squashed(second, round(len(second) * side / len(first)))
    shared = squashed(shared.astype(np.float32), side) > 0.99
    inner = shrunk(shared)
    if not inner.any():
        return transform

    def edges(grey: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(grey, (0, 0), 0.7) - blurred_within(grey, shared, 2.5)

    target = edges(first)
    y, x = (np.array(np.nonzero(inner), np.float32) + 0.5) / side - 0.5
    dx = cv2.Sobel(target, -1, 1, 0, ksize=1, scale=side / 2)[inner]
    dy = cv2.Sobel(target, -1, 0, 1, ksize=1, scale=side / 2)[inner]
    jacobian, wanted = np.array([dx * x, dx * y, dx, dy * x, dy * y, dy]), target[inner]
    for _ in range(_REFINING_STEPS):
        seen = edges(warped(second, transform, side))[inner]
        residual = seen * (np.abs(wanted).sum() / (np.abs(seen).sum() + 1e-6)) - wanted
        weighted = jacobian / (1 + residual**2 / (4 * np.abs(residual).mean() ** 2 + 1e-6))
        hessian = (weighted @ jacobian.T).astype(float)
        step = np.linalg.solve(hessian + np.eye(6) * (1e-4 * np.trace(hessian) + 1e-6), weighted @ residual)
        transform = transform @ np.vstack([np.eye(2, 3) - step.reshape(2, 3), [0, 0, 1]])
        if np.abs(step).max() * side < 0.1:
            break
    return transform


def _colour_terms(pixels: np.ndarray) -> np.ndarray:
    """[terms, pixels]. Sums of them follow curves of brightness, and shifts of saturation and hue."""
    terms = np.ones((8, *pixels.shape[:2]), np.float32)
    red, green, blue = cv2.split(pixels)
    terms[:3], terms[3] = (red, green, blue), np.maximum(np.maximum(red, green), blue)
    terms[4], terms[5] = np.minimum(np.minimum(red, green), blue), grey_of(pixels) / 128 - 1
    terms[6] = 128 * terms[5] * terms[5]
    terms[5] *= terms[6]
    return terms.reshape(len(terms), -1)


def _fit_colours(source: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
    """The unexplained share of variance, and the [terms, 3] map, from source to target pixels of [samples, 1, 3]."""
    inputs, outputs = _colour_terms(source).astype(float), target[:, 0].astype(float)
    weights, ridge = np.ones(len(outputs)), np.diag([10.0] * (len(inputs) - 1) + [1e-6])
    for _ in range(2):  # The second fit looks past a mark.
        weighted = inputs * weights
        colour_map = np.linalg.solve(weighted @ inputs.T + ridge, weighted @ outputs)
        errors = np.square(inputs.T @ colour_map - outputs) @ np.ones(3)
        weights = 1 / (1 + errors / (3 * errors.mean() + 1e-6)) ** 2
    spread = np.square(outputs - weights @ outputs / weights.sum()) @ np.ones(3)
    return float(weights @ errors / (weights @ spread + 3 * len(outputs))), colour_map
