"""What is kept of each image to find its copies: a grey thumbnail, keypoints, and the backbone's summary."""

import hashlib
from collections.abc import Iterable
from functools import cache

import numpy as np

from mining.collection.copies.keypoints import GREY_SIDE, KEYPOINT, MAX_KEYPOINTS, find_keypoints
from mining.collection.copies.pixels import blurred_within, content_of, grey_of, squashed

THUMBNAIL_SIDE = 32
_FEATURES = 128
_FINGERPRINT = np.dtype(
    [
        ("thumbnail", "u1", (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
        ("keypoints", KEYPOINT, MAX_KEYPOINTS),
        ("features", "i1", _FEATURES),
    ]
)


def content_hash(data: bytes) -> str:
    """A hex digest that is equal only for the same bytes."""
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint(pixels: np.ndarray, grid: np.ndarray, pooled: np.ndarray) -> bytes:
    """2,016 bytes for uint8 [height, width, 3] pixels and their features: [rows, columns, channels] and [channels]."""
    grey = _without_padding(squashed(grey_of(pixels), GREY_SIDE))
    record = np.zeros((), _FINGERPRINT)
    record["thumbnail"] = np.rint(squashed(grey, THUMBNAIL_SIDE)).clip(0, 255)
    record["keypoints"] = find_keypoints(grey)
    features = np.nan_to_num(pooled).astype(np.float64) @ _projection(len(pooled))
    record["features"] = np.rint(features * 127 / max(np.abs(features).max(), 1e-9))
    return record.tobytes()


def as_records(fingerprints: Iterable[bytes]) -> np.ndarray:
    """A structured array with the fields `thumbnail`, `keypoints` and `features`."""
    return np.frombuffer(b"".join(fingerprints), _FINGERPRINT)


def _without_padding(grey: np.ndarray) -> np.ndarray:
    """Black corners and bars take the grey of what lies near, so that their edges yield no keypoints."""
    content = content_of(grey)
    return grey if content.all() else np.where(content, grey, blurred_within(grey, content, 5))


@cache
def _projection(channels: int) -> np.ndarray:
    """[channels, _FEATURES] of random signs, which roughly keep cosines."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128().digest(channels * _FEATURES // 8), np.uint8))
    return bits.reshape(channels, _FEATURES) * 2.0 - 1
