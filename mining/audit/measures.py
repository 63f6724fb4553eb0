"""Numbers that describe a whole image: how it was shot, edited and saved, and as little as possible what it shows.

Stored patterns name these measures, so one whose meaning changes needs a new name.
"""

import cv2
import numpy as np

from mining.audit.detail import Picture

HUES = "red", "orange", "yellow", "green", "cyan", "blue", "magenta"
_HUE_COLOURS = np.array([[1, 0, 0], [1, 0.5, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0.3, 1], [1, 0, 1]])
_HUE_DIRECTIONS = _HUE_COLOURS - _HUE_COLOURS.mean(axis=1, keepdims=True)
_HUE_DIRECTIONS /= np.linalg.norm(_HUE_DIRECTIONS, axis=1, keepdims=True)
_TONES = "brightness", "white level", "black level", "pure white", "saturation", "sharpness"
MEASURES = (*HUES, *_TONES, "aspect ratio", "side", "JPEG quality", "border")

_SAMPLE_STEP = 3  # pixels
_EXTREME = 0.002  # the share of the pixels that stand for white, and for black
_NEARLY_WHITE = 0.62  # a pixel that is further from white shows a colour, and not how the camera saw white
_EVEN, _STEP = 5, 10  # grey levels: along a border's lines, and from it to the picture
_WIDEST_BORDER = 0.25
_NOT_JPEG = 101


def measure(picture: Picture) -> np.ndarray:
    """float32, in the order of `MEASURES`."""
    channels = np.moveaxis(picture.pixels[::_SAMPLE_STEP, ::_SAMPLE_STEP], 2, 0).reshape(3, -1).astype(np.int16)
    lowest, highest, count = channels.min(axis=0), channels.max(axis=0), int(_EXTREME * channels.shape[1]) + 1
    white, black = (channels[:, np.argsort(order, kind="stable")[:count]].mean(axis=1) for order in (-lowest, highest))
    # A yellow flower or a green field leaves the whitest and the blackest pixels neutral. A cast does not.
    has_white = white.min() >= _NEARLY_WHITE * highest.max()
    casts = _HUE_DIRECTIONS @ (has_white * white + black)
    grey = cv2.cvtColor(picture.pixels, cv2.COLOR_RGB2GRAY)
    colourful = np.sort(highest - lowest, kind="stable")[int(0.98 * len(lowest))]
    tones = (
        channels.mean(),
        np.sort(highest, kind="stable")[-count],
        black.min(),
        (highest > 250).mean(),
        colourful,
        _sharpness(grey),
    )
    file = picture.width / picture.height, (picture.width * picture.height) ** 0.5, picture.quality or _NOT_JPEG
    return np.array([*casts, *tones, *file, _border(grey)], np.float32)


def _sharpness(grey: np.ndarray) -> float:
    """How much steeper the steepest edges are than after a little blur. A blurred background does not change that."""
    steepest = []
    for each in grey, cv2.GaussianBlur(grey, (7, 7), 1.5):
        steps = cv2.max(cv2.absdiff(each[1:, 1:], each[:-1, 1:]), cv2.absdiff(each[1:, 1:], each[1:, :-1]))
        counts = np.zeros(256) if steps is None else cv2.calcHist([steps], [0], None, [256], [0, 256]).ravel()
        steepest.append((counts @ np.arange(256.0) ** 4 / grey.size) ** 0.25)
    return float(steepest[0] / (steepest[1] + 1e-3))


def _border(grey: np.ndarray) -> float:
    """For the clearer pair of opposite sides: along what share of each an even strip ends in a step."""
    return max(min(_strip(side), _strip(side[::-1])) for side in (grey, grey.T))


def _strip(grey: np.ndarray) -> float:
    """Of the top side."""
    lines = grey[: int(_WIDEST_BORDER * len(grey)), ::4].astype(np.float32)
    if len(lines) < 4:
        return 0.0
    apart = abs(lines - np.median(lines[0]))
    is_even = apart.mean(axis=1) < _EVEN
    width = int(is_even.argmin())
    return float((apart[width : width + 3] > _STEP).mean(axis=1).max()) if width else 0.0
