"""Operations on small square images.

A transform is a [2, 3] affine map from places in a first image to places in a second. In both, x and y run from -0.5
to 0.5.
"""

import cv2
import numpy as np

_BLACK = 8  # grey levels, allowing for compression
_GRID = np.vstack([(np.indices((40, 40)).reshape(2, -1) + 0.5) / 40 - 0.5, np.ones(40 * 40)])


def squashed(pixels: np.ndarray, side: int) -> np.ndarray:
    """[side, side, ...]. In a square, a copy that was stretched looks like its original."""
    height, width = pixels.shape[:2]
    if height * width < side * side:
        return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_CUBIC)
    if min(height, width) < side:  # OpenCV averages areas only if neither side grows.
        pixels = cv2.resize(pixels, (max(width, side), max(height, side)))
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)


def grey_of(pixels: np.ndarray) -> np.ndarray:
    """float32 grey levels of RGB or RGBA pixels."""
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)


def content_of(grey: np.ndarray) -> np.ndarray:
    """A mask that leaves out the black corners and bars that rotation and padding add."""
    hull = np.zeros(grey.shape, np.uint8)
    lit = shrunk(grey > _BLACK)  # without the specks that JPEG leaves beside an edge
    outlines, _ = cv2.findContours(lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if outlines:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(outlines)), 1)
    # Where most is black, that is the picture's own ground.
    return shrunk(hull.view(bool)) if hull.mean() > 0.5 else np.ones(grey.shape, bool)


def shrunk(mask: np.ndarray) -> np.ndarray:
    """The mask without its outermost pixels, except at the image's edge."""
    return cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)


def blurred_within(grey: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur in which only the masked pixels count."""
    weights = mask.astype(np.float32)
    return cv2.GaussianBlur(grey * weights, (0, 0), sigma) / (cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-12)


def warped(second: np.ndarray, transform: np.ndarray, side: int, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    """The second image in the first's frame: [side, side, ...]."""
    linear = transform[:, :2] * len(second) / side
    shift = (transform[:, 2] + 0.5) * len(second) - 0.5 - linear.sum(axis=1) * (side - 1) / 2
    matrix = np.column_stack([linear, shift])
    return cv2.warpAffine(second, matrix, (side, side), None, cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR, border)


def warped_mask(second: np.ndarray, transform: np.ndarray, side: int) -> np.ndarray:
    """The second image's mask in the first's frame: [side, side], false where that image does not reach."""
    return warped(second.view(np.uint8), transform, side, cv2.BORDER_CONSTANT).view(bool)


def zoom_of(transform: np.ndarray) -> float:
    """How many times larger things are in the second image."""
    return float(abs(transform[0, 0] * transform[1, 1] - transform[0, 1] * transform[1, 0]) ** 0.5)


def overlap_of(transform: np.ndarray) -> float:
    """The share of the closer view that the other shows too."""
    # Counted on a grid of places in the first image.
    reached = np.abs(transform @ _GRID).max(axis=0) <= 0.5
    return float(reached.mean() * max(zoom_of(transform) ** 2, 1))
