"""Judging in pixels whether two roughly aligned images show the same picture, and how they differ."""

from typing import NamedTuple

import cv2
import numpy as np

from mining.collection.copies.alignment import MIN_OVERLAP, is_plausible, warped, zoom_of
from mining.collection.copies.fingerprints import squashed
from mining.collection.decoding import decode

_SIDE = 128
_SMALLEST_SIDE = 24
_BLACK = 12
_REFINING_SIDE = 64
_REFINING_STEPS = 6


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 [side, side, 3]; smaller than _SIDE if the file is
    content: np.ndarray  # uint8 [side, side]: 0 in the black corners and bars that rotation and padding leave


class Agreement(NamedTuple):
    overlap: float
    detail: float
    differing: float
    correlation: float
    unexplained: float
    colour_change: float


def picture_of(data: bytes) -> Picture:
    pixels = np.asarray(decode(data, at_least=_SIDE).image)
    side = int(np.clip(np.sqrt(pixels.shape[0] * pixels.shape[1]), _SMALLEST_SIDE, _SIDE))
    pixels = squashed(pixels, side)
    content = np.zeros((side, side), np.uint8)
    outlines, _ = cv2.findContours((_grey(pixels) > _BLACK).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if outlines:
        cv2.fillConvexPoly(content, cv2.convexHull(np.concatenate(outlines)), 255)
    return Picture(pixels, content if content.mean() > 128 else np.full_like(content, 255))


def difference(first: Picture, second: Picture, transform: np.ndarray) -> str | None:
    """How the two differ, in plain words, or None if they are different pictures."""
    agreement, transform = measure(first, second, transform)
    if agreement is None or not is_copy(agreement):
        return None
    return _in_words(transform, agreement)


def is_copy(a: Agreement) -> bool:
    return a.differing < 0.1 and a.correlation > 0.85 and a.unexplained < 0.1


def measure(first: Picture, second: Picture, transform: np.ndarray) -> tuple[Agreement | None, np.ndarray]:
    if zoom_of(transform) < 1:  # Work in the frame of the wider view, which has the fewer pixels for what both show.
        first, second, transform = second, first, cv2.invertAffineTransform(transform)
    zoom = float(zoom_of(transform))
    side = max(min(len(first.pixels), round(len(second.pixels) * zoom)), _SMALLEST_SIDE)
    one, other = _with_content(first, side), _with_content(second, round(side / zoom))
    transform = _refined(one, other, transform)
    other, shared = _overlaid(one, other, transform)
    overlap = shared.mean() * zoom**2
    if not is_plausible(transform) or overlap < 0.8 * MIN_OVERLAP:
        return None, transform
    one, other = one[..., :3].astype(np.float32), other[..., :3].astype(np.float32)
    change = float(np.median(np.abs(one[::4, ::4] - other[::4, ::4]).max(axis=2)[shared[::4, ::4]]))
    unexplained, predicted, actual = min(
        _recoloured(one, other, shared), _recoloured(other, one, shared), key=lambda fit: fit[0]
    )
    return Agreement(overlap, *_compare_detail(predicted, actual, shared), unexplained, change), transform


def _grey(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def _with_content(picture: Picture, side: int) -> np.ndarray:
    return squashed(np.dstack(picture), side)


def _overlaid(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    second, reach = warped(second, transform, len(first))
    shared = reach & (first[..., 3] == 255) & (second[..., 3] == 255)
    return second, cv2.erode(shared.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)


def _band(grey: np.ndarray, shared: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    """The frequencies between two blurs, from the shared pixels alone. Zero elsewhere."""
    mask = shared.astype(np.float32)
    masked = grey * mask
    sharp, blurred = (
        cv2.GaussianBlur(masked, (0, 0), sigma) / (cv2.GaussianBlur(mask, (0, 0), sigma) + 1e-6)
        for sigma in (fine, coarse)
    )
    return (sharp - blurred) * mask


def _refined(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """The transform after Gauss-Newton steps on the grey images (inverse compositional Lucas-Kanade)."""
    side = min(len(first), _REFINING_SIDE)
    first, second = squashed(first, side), squashed(second, round(len(second) * side / len(first)))
    shared = _overlaid(first, second, transform)[1]
    if shared.sum() < 32:
        return transform
    target = _band(_grey(first).astype(np.float32), shared, 0.8, 3)
    moving = _grey(second).astype(np.float32)
    inner = cv2.erode(shared.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    y, x = (np.array(np.nonzero(inner), np.float32) + 0.5) / side - 0.5
    dx, dy = (cv2.Sobel(target, -1, *order, ksize=1, scale=side / 2)[inner] for order in ((1, 0), (0, 1)))
    jacobian, wanted = np.array([dx * x, dx * y, dx, dy * x, dy * y, dy]), target[inner]
    for _ in range(_REFINING_STEPS):
        seen = _band(warped(moving, transform, side)[0], shared, 0.8, 3)[inner]
        residual = seen * (np.abs(wanted).sum() / (np.abs(seen).sum() + 1e-6)) - wanted
        weighted = jacobian / (1 + residual**2 / (4 * np.abs(residual).mean() ** 2 + 1e-6))
        hessian = (weighted @ jacobian.T).astype(float)
        step = np.linalg.solve(hessian + np.eye(6) * (1e-4 * np.trace(hessian) + 1e-6), weighted @ residual)
        transform = transform @ np.vstack([np.eye(2, 3) - step.reshape(2, 3), [0, 0, 1]])
        if np.abs(step).max() * side < 0.05:
            break
    return transform


def _recoloured(source: np.ndarray, target: np.ndarray, shared: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Fit one colour map from source to target. Gives the unexplained share of variance, and both images in grey."""
    red, green, blue = cv2.split(source / 128 - 1)
    grey = 0.3 * red + 0.59 * green + 0.11 * blue
    highest, lowest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    terms = np.array([red, green, blue, highest, lowest, grey * grey, grey * grey * grey, np.ones_like(grey)])
    terms = terms.reshape(len(terms), -1)
    sample = np.flatnonzero(shared)[:: max(int(shared.sum()) // 1500, 1)]
    inputs, outputs = terms[:, sample].astype(float), target.reshape(-1, 3)[sample]
    weights = np.ones(len(sample))
    for _ in range(2):
        weighted = inputs * weights
        colour_map = np.linalg.solve(weighted @ inputs.T + 1e-3 * np.eye(len(terms)), weighted @ outputs)
        errors = np.square(inputs.T @ colour_map - outputs) @ np.ones(3)
        weights = 1 / (1 + errors / (3 * errors.mean() + 1e-6)) ** 2
    spread = np.square(outputs - weights @ outputs / weights.sum()) @ np.ones(3)
    predicted = ((colour_map @ [0.299, 0.587, 0.114]).astype(np.float32) @ terms).reshape(shared.shape)
    return float(weights @ errors / (weights @ spread + 3 * len(sample))), predicted, _grey(target)


def _compare_detail(first: np.ndarray, second: np.ndarray, shared: np.ndarray) -> tuple[float, float, float]:
    first, second = _band(first, shared, 0.8, 2), _band(second, shared, 0.8, 2)
    window = (7, 7) if len(first) > 64 else (5, 5)
    energy = cv2.blur(first * first + second * second, window)[shared]
    product = cv2.blur(2 * first * second, window)[shared]
    floor = 0.5 + 0.02 * energy.mean()
    weights = energy / (energy + floor)
    likeness = (product + floor) / (energy + floor)
    total = weights.sum() + 1e-6
    return (
        float(weights.mean()),
        float((likeness < 0.6).sum() / total),
        float((product / (energy + floor)).sum() / total),
    )


def _in_words(transform: np.ndarray, agreement: Agreement) -> str:
    linear, mirrored = transform[:, :2], np.linalg.det(transform[:, :2]) < 0
    slant = max(abs(linear[0, 1]), abs(linear[1, 0]))
    corners = np.array([[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, -0.5, 0.5], [1, 1, 1, 1]])
    changes = {
        "mirrored": mirrored,
        "turned": slant > 0.02 or (not mirrored and linear[0, 0] < 0),
        "cropped": np.abs(np.abs(transform @ corners) - 0.5).max() > 0.015 + min(slant, np.abs(np.diag(linear)).max()),
        "recoloured": agreement.colour_change > 8,
    }
    return ", ".join(word for word, applies in changes.items() if applies) or "resized or recompressed"
