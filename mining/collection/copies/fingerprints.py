"""What is kept of each image to find its copies: a grey thumbnail, keypoints, and the backbone's summary."""

import hashlib
from collections.abc import Iterable
from functools import cache

import cv2
import numpy as np

import mining.collection.copies.keypoints as keypoints

THUMBNAIL_SIDE = 32
_FEATURES = 128
_RECORD = np.dtype(
    [
        ("thumbnail", "u1", (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
        ("keypoints", keypoints.RECORD, keypoints.COUNT),
        ("features", "i1", _FEATURES),
    ]
)


def content_hash(data: bytes) -> str:
    """A hex digest that is equal only for the same bytes."""
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint(pixels: np.ndarray, grid: np.ndarray, pooled: np.ndarray) -> bytes:
    """2,016 bytes for uint8 [height, width, 3] pixels and their features: [rows, columns, channels] and [channels]."""
    grey = squashed(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32), keypoints.SIDE)
    record = np.zeros((), _RECORD)
    record["thumbnail"] = np.rint(squashed(grey, THUMBNAIL_SIDE)).clip(0, 255)
    record["keypoints"] = keypoints.find_keypoints(grey)
    features = np.nan_to_num(pooled).astype(np.float64) @ _projection(len(pooled))
    record["features"] = np.rint(features * 127 / max(np.abs(features).max(), 1e-9))
    return record.tobytes()


def as_records(fingerprints: Iterable[bytes]) -> np.ndarray:
    """A structured array with the fields `thumbnail`, `keypoints` and `features`."""
    return np.frombuffer(b"".join(fingerprints), _RECORD)


def squashed(pixels: np.ndarray, side: int) -> np.ndarray:
    """[side, side, ...]. In a square, a copy that was stretched looks like its original."""
    shrinking = pixels.shape[0] * pixels.shape[1] >= side * side
    if shrinking and min(pixels.shape[:2]) < side:  # OpenCV averages areas only if neither side grows.
        pixels = cv2.resize(pixels, (max(pixels.shape[1], side), max(pixels.shape[0], side)))
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


@cache
def _projection(channels: int) -> np.ndarray:
    """[channels, _FEATURES] of random signs, which roughly keep cosines."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128().digest(channels * _FEATURES // 8), np.uint8))
    return bits.reshape(channels, _FEATURES) * 2.0 - 1
