"""Judging in pixels whether two roughly aligned pictures are one, and how they differ."""

from typing import NamedTuple

import cv2
import numpy as np

from mining.collection.copies.overlay import Overlay, overlay_of
from mining.collection.copies.pixels import blurred_within, overlap_of, shrunk

_MIN_CORRELATION = 0.85
_MAX_DIFFERING_AREA = 0.045  # a watermark is smaller, and a product before a backdrop is larger

# Frames of a video. Optical flow can bend much into shape, so what it leaves is judged more strictly.
_MAX_MOVING_DETAIL = 0.25
_MAX_MOTION = 0.06  # of the side
_MIN_CORRELATION_AFTER_FLOW = 0.93

# Drawings, such as circuits and text, have plain areas and hard edges, and next to no faint texture.
_PLAIN, _FAINT = 4, 50  # the most that grey levels span within five pixels, in a plain area and in faint texture
_MIN_GRAIN_OF_PHOTOS = 0.08  # matching faint texture, as a share of the plain area
_MIN_OVERLAP_OF_DRAWINGS = 0.83
_MAX_SPOT_IN_SHIFTED_DRAWINGS = 0.25

_MIN_CORNERS = 18  # a digit or a lone polygon has fewer
_RECOLOURED = 10  # levels
_SHIFTED = 0.02  # of the side


class _Agreement(NamedTuple):
    """Areas are shares of what both pictures show."""

    detail: float  # the area in which either has edges or texture
    differing: float  # the area in which those do not match
    correlation: float  # the mean over the detailed area
    worst_spot: float  # the largest difference, as a share of the strongest edge
    drawing: bool


def difference(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> str | None:
    """How two results of `picture_of` differ, in plain words, or None if they are different pictures."""
    overlay = overlay_of(first, second, transform)
    if overlay is None:
        return None
    still, changes = _agreement(overlay.predicted, overlay.actual, overlay.shared), _changes(overlay)
    if _may_be_a_repeated_design(still, overlay):
        return None
    if not (_is_match(still, _MIN_CORRELATION) or _is_next_frame(still, overlay)):
        return None
    # Any square is a cropped and recoloured copy of any other.
    if {"cropped", "recoloured"}.intersection(changes) and _is_simple_shape(overlay):
        return None
    return ", ".join(changes) or "resized or recompressed"


def _is_match(agreement: _Agreement, min_correlation: float) -> bool:
    return agreement.correlation >= min_correlation and agreement.differing <= _MAX_DIFFERING_AREA


def _is_next_frame(still: _Agreement, overlay: Overlay) -> bool:
    """Whether most of the picture stood still, and motion explains the rest."""
    if still.differing > _MAX_MOVING_DETAIL * still.detail or _is_simple_shape(overlay):
        return False
    moved = _agreement(_following_motion(overlay), overlay.actual, overlay.shared)
    return moved.differing <= still.differing / 2 and _is_match(moved, _MIN_CORRELATION_AFTER_FLOW)


def _may_be_a_repeated_design(still: _Agreement, overlay: Overlay) -> bool:
    """Parts of drawings repeat exactly. So where neither view holds the other, they must share most, without a flaw."""
    overlap = overlap_of(overlay.transform)
    if not still.drawing or overlap >= 1 - 2 * _SHIFTED:
        return False
    return overlap < _MIN_OVERLAP_OF_DRAWINGS or still.worst_spot > _MAX_SPOT_IN_SHIFTED_DRAWINGS


def _is_simple_shape(overlay: Overlay) -> bool:
    corners = cv2.goodFeaturesToTrack(overlay.actual, _MIN_CORNERS, 0.003, 2, mask=overlay.shared.view(np.uint8))
    return corners is None or len(corners) < _MIN_CORNERS


def _agreement(first: np.ndarray, second: np.ndarray, shared: np.ndarray) -> _Agreement:
    """Compares the fine frequencies of two grey images in a window around each pixel."""
    one, other = (
        (blurred_within(grey, shared, 0.8) - blurred_within(grey, shared, 2)) * shared for grey in (first, second)
    )
    window = (7, 7) if len(first) > 64 else (5, 5)
    energy, product = cv2.blur(one * one + other * other, window), cv2.blur(2 * one * other, window)
    span = cv2.morphologyEx(second, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    grain = shrunk((span > _PLAIN) & (span < _FAINT) & (product > 0.8 * energy))
    noise = 2 + 0.02 * energy[shared].mean()  # Fainter detail may come from the sensor or from compression.
    differing = shrunk(product + noise < 0.6 * (energy + noise))  # The window makes a mark look larger.
    energy, product = energy[shared], product[shared]
    detail = np.mean(energy / (energy + noise))
    return _Agreement(
        detail=detail,
        differing=differing[shared].mean(),
        correlation=np.mean(product / (energy + noise)) / (detail + 1e-9),
        worst_spot=np.abs(one - other)[shrunk(shared)].max(initial=0) / (np.abs(other).max() + 1),
        drawing=grain[shared].sum() <= _MIN_GRAIN_OF_PHOTOS * np.sum(span[shared] <= _PLAIN),
    )


def _following_motion(overlay: Overlay) -> np.ndarray:
    """The predicted picture, with each part moved to where optical flow finds it in the actual one."""
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    finder.setFinestScale(0)
    predicted = np.where(overlay.shared, overlay.predicted, overlay.actual)
    actual_levels, predicted_levels = (grey.clip(0, 255).astype(np.uint8) for grey in (overlay.actual, predicted))
    flow = finder.calc(actual_levels, predicted_levels, None)  # type: ignore[call-overload]
    reach = _MAX_MOTION * len(flow)
    rows, columns = np.indices(predicted.shape, np.float32) + flow.clip(-reach, reach).transpose(2, 0, 1)[::-1]
    return cv2.remap(predicted, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _changes(overlay: Overlay) -> list[str]:
    linear, shift = overlay.transform[:, :2], overlay.transform[:, 2]
    mirrored = np.linalg.det(linear) < 0
    rescaled = np.abs(np.linalg.svd(linear, compute_uv=False) - 1).max()
    applies = {
        "mirrored": mirrored,
        "turned": np.abs([linear[0, 1], linear[1, 0]]).max() > _SHIFTED or (not mirrored and linear[0, 0] < 0),
        "cropped": max(rescaled, *np.abs(shift)) > _SHIFTED,
        "recoloured": overlay.colour_change > _RECOLOURED,
    }
    return [change for change in applies if applies[change]]
