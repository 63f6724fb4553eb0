"""Dense SIFT as a backbone: it needs no weights, and is what the GriMA paper builds its words from."""

import cv2
import numpy as np

from mining.features.maps import Layout

PATCH = 16
STRIDE = 8
_BLUR = 0.8  # OpenCV's 1.6 suits larger patches, and would wipe out the texture in these
_PATCH_PER_KEYPOINT_SIZE = 6  # OpenCV's descriptor is 4 bins wide, and a bin is 1.5 times the keypoint's size


class DenseSift:
    """Upright descriptors of 16-pixel patches every 8 pixels. Each is centred on its cell of the map."""

    batch_pixels = 1
    layout = Layout(STRIDE, 128, STRIDE)

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        maps = np.stack([_describe(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)) for image in pixels])
        return maps.astype(np.float16), maps.mean(axis=(1, 2)).astype(np.float16)


def _describe(grey: np.ndarray) -> np.ndarray:
    ys, xs = ((np.arange(cells := max(side // STRIDE, 1)) + 0.5) * side / cells for side in grey.shape)
    keypoints = [cv2.KeyPoint(x, y, PATCH / _PATCH_PER_KEYPOINT_SIZE, 0) for y in ys for x in xs]
    _, descriptors = cv2.SIFT.create(sigma=_BLUR).compute(grey, keypoints)
    return np.reshape(descriptors, (len(ys), len(xs), -1)) / np.float32(512)  # OpenCV scales them to that length
