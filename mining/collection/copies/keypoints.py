"""Blobs and saddles of an image, described so that cropping, turning, mirroring and contrast change little.

SIFT costs several times as much, needs 128 bytes a keypoint, and does not survive mirroring.
"""

from typing import NamedTuple

import cv2
import numpy as np

GREY_SIDE = 96  # of the square in which keypoints are found
MAX_KEYPOINTS = 48
DIMENSIONS = 28
DESCRIPTOR_LENGTH = 16  # in steps of its 4-bit entries

_LEVELS_AN_OCTAVE = 3
_SIGMAS = 1.5 * 2 ** (np.arange(8) / _LEVELS_AN_OCTAVE)
_FAINTEST = 0.02  # squared grey levels; below it lies rounding noise
_MARGIN = 2.0  # sigmas from the edge
_RING_RADII = np.array([1.4, 2.8, 4.4])  # sigmas
_RING_POINTS = 16
_HARMONICS = np.arange(1, 5)
# Higher harmonics and inner rings are fainter in photos. These weights even them out: [rings, harmonics].
_WEIGHTS = np.array([[1.2, 1.8, 4.0, 4.0], [0.9, 1.4, 2.2, 3.0], [0.9, 1.3, 1.8, 2.3]])

# One byte for each of x, y, scale and angle. The lowest bit of `scale` says whether the descriptor was mirrored.
KEYPOINT = np.dtype([("x", "u1"), ("y", "u1"), ("scale", "u1"), ("angle", "u1"), ("descriptor", "u1", DIMENSIONS // 2)])
_SCALE_STEPS_AN_OCTAVE = 32


class Keypoints(NamedTuple):
    """Arrays of shape [..., MAX_KEYPOINTS]. Places are complex numbers x + iy, with the image from -0.5 to 0.5."""

    present: np.ndarray
    places: np.ndarray
    frames: np.ndarray  # complex: the modulus is the size, and the argument is the direction
    mirrored: np.ndarray


def find_keypoints(grey: np.ndarray) -> np.ndarray:
    """[MAX_KEYPOINTS] records for float32 [GREY_SIDE, GREY_SIDE] grey levels, strongest first, then zeros."""
    levels = _scale_space(grey)
    level, y, x = _peaks(_hessian_response(levels))
    records = np.zeros(MAX_KEYPOINTS, KEYPOINT)
    if len(level):
        octaves = level / _LEVELS_AN_OCTAVE
        descriptors, angles, mirrored = _describe(levels, level, x, y)
        found = records[: len(level)]
        found["x"], found["y"] = ((np.array([x, y]) + 0.5) * 256 / GREY_SIDE).astype(np.uint8)
        found["scale"] = 2 * (1 + np.rint(octaves * _SCALE_STEPS_AN_OCTAVE)) + mirrored
        found["angle"] = np.rint(angles * 128 / np.pi).astype(int) % 256
        steps = (np.clip(np.rint(descriptors * DESCRIPTOR_LENGTH), -7, 7) + 8).astype(np.uint8)
        found["descriptor"] = steps[:, : DIMENSIONS // 2] << 4 | steps[:, DIMENSIONS // 2 :]
    return records


def geometry_of(records: np.ndarray) -> Keypoints:
    places = (records["x"] + 0.5) / 256 - 0.5 + 1j * ((records["y"] + 0.5) / 256 - 0.5)
    frames = 2 ** (records["scale"] // 2 / _SCALE_STEPS_AN_OCTAVE) * np.exp(1j * np.pi / 128 * records["angle"])
    return Keypoints(
        records["scale"] > 0, places.astype(np.complex64), frames.astype(np.complex64), records["scale"] % 2 == 1
    )


def descriptors_of(records: np.ndarray) -> np.ndarray:
    """int8 [..., DIMENSIONS], of a length near DESCRIPTOR_LENGTH. Zero for unused records."""
    packed = records["descriptor"]
    steps = np.concatenate([packed >> 4, packed & 15], axis=-1).view(np.int8) - 8
    return steps * (records["scale"] > 0)[..., None]


def _scale_space(grey: np.ndarray) -> np.ndarray:
    """[levels, GREY_SIDE, GREY_SIDE], blurred by each of the sigmas."""
    levels = np.empty((len(_SIGMAS), GREY_SIDE, GREY_SIDE), np.float32)
    for level, step in zip(levels, np.sqrt(np.diff(_SIGMAS**2, prepend=0)), strict=True):
        grey = cv2.GaussianBlur(grey, (0, 0), step, level, borderType=cv2.BORDER_REPLICATE)
    return levels


def _hessian_response(levels: np.ndarray) -> np.ndarray:
    """The scale-normalised size of the Hessian's determinant, which is small along straight edges."""
    stacked = levels.reshape(-1, GREY_SIDE)  # One call for all levels. Their seams lie within the margin.
    xx, yy = cv2.Sobel(stacked, -1, 2, 0, ksize=1), cv2.Sobel(stacked, -1, 0, 2, ksize=1)
    xy = cv2.Sobel(stacked, -1, 1, 1, ksize=3, scale=0.25)
    return np.abs(xx * yy - xy * xy).reshape(levels.shape) * (_SIGMAS**4).astype(np.float32)[:, None, None]


def _peaks(response: np.ndarray) -> np.ndarray:
    """[3, peaks]: the level, row and column of the strongest local maxima, interpolated between samples."""
    around = cv2.dilate(response.reshape(-1, GREY_SIDE), np.ones((3, 3), np.uint8)).reshape(response.shape)
    highest = np.maximum(np.maximum(around[:-2], around[2:]), around[1:-1])
    flat = np.flatnonzero((response[1:-1] >= highest) & (highest > _FAINTEST)) + GREY_SIDE * GREY_SIDE
    peaks = np.array(np.unravel_index(flat, response.shape))
    inside = np.minimum(peaks[1:], GREY_SIDE - 1 - peaks[1:]).min(axis=0) >= _MARGIN * _SIGMAS[peaks[0]]
    values = response.ravel()
    chosen = np.flatnonzero(inside)[np.argsort(-values[flat[inside]], kind="stable")[:MAX_KEYPOINTS]]
    strides = np.array([[GREY_SIDE * GREY_SIDE], [GREY_SIDE], [1]])
    before, at, after = values[flat[chosen] - strides], values[flat[chosen]], values[flat[chosen] + strides]
    return peaks[:, chosen] + 0.5 * (after - before) / np.maximum(2 * at - before - after, 1e-9)


def _describe(
    levels: np.ndarray, level: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unit descriptors [keypoints, DIMENSIONS] from the harmonics of rings, their angles, and which were mirrored."""
    ring = np.exp(2j * np.pi * np.arange(_RING_POINTS) / _RING_POINTS)
    pattern = np.append(np.outer(_RING_RADII, ring), 0)
    points = (x + 1j * y)[:, None] + np.outer(_SIGMAS[0] * 2 ** (level / _LEVELS_AN_OCTAVE), pattern)
    columns = np.clip(points.real, 0, GREY_SIDE - 1)
    rows = np.clip(points.imag, 0, GREY_SIDE - 1) + GREY_SIDE * (np.rint(level)[:, None] - 1)
    samples = cv2.remap(
        levels.reshape(-1, GREY_SIDE), columns.astype(np.float32), rows.astype(np.float32), cv2.INTER_LINEAR
    )
    rings = (samples[:, :-1] - samples[:, -1:]).reshape(len(x), len(_RING_RADII), _RING_POINTS)
    harmonics = rings @ ring[:, None] ** _HARMONICS / _RING_POINTS
    # Turn each keypoint so that its brighter side points one way, and mirror it so that it leans one way.
    angles = np.angle(harmonics[:, :, 0].sum(axis=1))
    harmonics *= np.exp(-1j * angles[:, None, None] * _HARMONICS) * _WEIGHTS
    mirrored = harmonics[:, :, 1].imag.sum(axis=1) < 0
    harmonics[mirrored] = harmonics[mirrored].conj()
    profile = np.diff(rings.mean(axis=2), prepend=0, append=0) * [0.7, 0.7, 0.7, 0.25]
    descriptors = np.hstack([harmonics.reshape(len(x), -1).view(float), profile])
    return descriptors / np.maximum(np.linalg.norm(descriptors, axis=1, keepdims=True), 1e-9), angles, mirrored
