"""Whether a pattern is the same in its pixels, since to a backbone any two good views of one part are nearly so."""

import cv2
import numpy as np

from mining.collection import ImageFile, decode, read_image_bytes
from mining.geometry.boxes import centres
from mining.miners.base import Sample
from mining.settings import SelectionSettings

COMPARED_IMAGES = 4
_LONGER_SIDE = 256  # pixels, at which images are compared
_ZOOMS = 1.1 ** np.arange(-3, 4)
_LEAST_CROSS_GRADIENT = 0.2  # relative to the main direction's; below it, a template is one straight edge


def is_identical(own: Sample, images: np.ndarray, boxes: np.ndarray, settings: SelectionSettings) -> bool:
    """Whether the best of these occurrences, which comes first, matches others down to nearly the worst."""
    template = _cut(fine_detail(own.files[images[0]]), boxes[0], 0.6)
    compared = np.linspace(0, settings.nearly_all * (len(images) - 1), COMPARED_IMAGES).round().astype(int)[1:]
    windows = (_cut(fine_detail(own.files[images[rank]]), boxes[rank], 1.8) for rank in compared)
    return all(_best_match(template, window) >= settings.identical_correlation for window in windows)


def fine_detail(file: ImageFile) -> np.ndarray:
    """The picture without smooth shading, in which any two skies would agree."""
    picture = decode(read_image_bytes(file.root, file.path), at_least=_LONGER_SIDE).image.convert("L")
    size = np.maximum(np.round(np.array(picture.size) * _LONGER_SIDE / max(picture.size)), 1).astype(int)
    grey = np.asarray(picture.resize(tuple(size)), np.float32)
    return cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 3)


def _cut(picture: np.ndarray, box: np.ndarray, scale: float) -> np.ndarray:
    """The pixels of the box, scaled about its centre."""
    size = np.array(picture.shape[::-1])
    centre, reach = centres(box) * size, np.maximum((box[2:] - box[:2]) * size, 28) * scale / 2
    (left, top), (right, bottom) = np.maximum(centre - reach, 0).astype(int), np.ceil(centre + reach).astype(int)
    return picture[top:bottom, left:right]


def _best_match(template: np.ndarray, window: np.ndarray) -> float:
    """The highest correlation of the template, at any of the zooms, with a part of the window."""
    if template.std() < 2 or min(template.shape) < 2:  # nothing to recognise
        return 0.0
    across, along = np.linalg.eigvalsh(np.cov(np.reshape(np.gradient(template), (2, -1))))
    if across < _LEAST_CROSS_GRADIENT * along:  # one straight edge matches any other
        return 0.0
    zoomed = (cv2.resize(template, None, fx=zoom, fy=zoom) for zoom in _ZOOMS)
    fitting = [copy for copy in zoomed if np.less_equal(copy.shape, window.shape).all()]
    return max((float(cv2.matchTemplate(window, copy, cv2.TM_CCOEFF_NORMED).max()) for copy in fitting), default=0.0)
