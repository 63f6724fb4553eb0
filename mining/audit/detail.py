"""Pictures as the audit compares them: fine detail at even contrast, in which a faint mark counts like a bold one."""

from typing import NamedTuple

import cv2
import numpy as np

from mining.collection import decode

WORKING_SIDE = 512  # a picture is reduced to the area of a square with this side
_LONGEST_SIDE = 16_384  # OpenCV cannot sample from twice as many pixels
BRIGHTNESS = np.array([0.3, 0.59, 0.11], np.float32)  # weights of red, green and blue
_FINE, _COARSE = 0.8, 2.4  # pixels: the detail lies between these two blurs
_CONTRAST_SIDE = 9  # pixels over which contrast is evened out
_NOISE = 2.0  # grey levels; fainter detail is not raised to full contrast


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 [height, width, 3], upright and perhaps reduced
    width: int  # of the original
    height: int
    quality: int | None = None  # if it is a JPEG

    @property
    def size(self) -> np.ndarray:
        """The width and height of the pixels."""
        return np.array(self.pixels.shape[1::-1])


def picture_of(data: bytes) -> Picture:
    decoded = decode(data, at_least=3 * WORKING_SIDE // 4)
    pixels = np.asarray(decoded.image)
    zoom = min(WORKING_SIDE / (pixels.shape[0] * pixels.shape[1]) ** 0.5, _LONGEST_SIDE / max(pixels.shape), 1)
    return Picture(zoomed(pixels, zoom), decoded.width, decoded.height, decoded.quality)


def resized(image: np.ndarray, size: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """To this width and height. If that is much smaller, its pixels are averaged instead of interpolated."""
    return cv2.resize(
        image, size.tolist(), interpolation=cv2.INTER_AREA if size[1] < 0.7 * len(image) else interpolation
    )


def zoomed(image: np.ndarray, zoom: float, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    return resized(image, np.maximum(np.rint(np.multiply(image.shape[1::-1], zoom)), 1).astype(int), interpolation)


def grey_of(pixels: np.ndarray, colour: np.ndarray = BRIGHTNESS) -> np.ndarray:
    """float32 [height, width]: the pixels along one direction in the space of colours."""
    return cv2.transform(pixels.astype(np.float32), colour[None])


def band_of(levels: np.ndarray) -> np.ndarray:
    """Without noise, and without the smooth shading in which any two skies agree."""
    return cv2.GaussianBlur(levels, (5, 5), _FINE) - cv2.GaussianBlur(levels, (13, 13), _COARSE)


def evened(band: np.ndarray) -> np.ndarray:
    """The band at a local contrast of about one, or less where it is flat."""
    return band / np.sqrt(cv2.blur(band * band, (_CONTRAST_SIDE, _CONTRAST_SIDE)) + _NOISE**2)


def detail_of(pixels: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return evened(band_of(grey_of(pixels, colour)))
