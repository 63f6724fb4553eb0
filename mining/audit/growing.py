"""From a few pictures that are laid over each other at a mark, to a template of the whole mark."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import scipy.linalg

from mining.audit.detail import Picture, band_of, evened, grey_of, resized
from mining.audit.template import Fit, Template

_LONG_SIDE, _SHORT_SIDE = 128, 16  # pixels: a template is reduced to the first, unless it would fall below the second
_BOLD = 5  # grey levels of detail
_LINE = 31  # template pixels
_MOST_PICTURES = 16
_MARGIN = 20  # template pixels around a mark in which more of it is looked for, and more around a large one
_LEAST_AGREEMENT = 0.25  # of a place that is part of the mark, as a share of the agreement in its clearer places


def grown(
    template: Template, pictures: Sequence[Picture], fits: Mapping[int, Fit], chosen: Sequence[int]
) -> tuple[Template, dict[int, Fit]] | None:
    """A template of all that the chosen pictures share around their fits, and all the fits moved to its centre."""
    chosen = [chosen[index] for index in np.unique(np.linspace(0, len(chosen) - 1, _MOST_PICTURES).round().astype(int))]
    size = template.size
    zoom = min(max(_LONG_SIDE / size.max(), _SHORT_SIDE / size.min()), 1)
    canvas = np.rint(zoom * size + np.maximum(2 * zoom * size, 2 * _MARGIN)).astype(int)
    bands = np.stack([_aligned_band(pictures[each], fits[each], zoom, canvas) for each in chosen])
    inner = _slices((canvas - zoom * size) / 2, (canvas + zoom * size) / 2)
    colour = _clearest_colour(bands[:, *inner])
    details = np.stack([evened(grey_of(band, colour)) for band in bands])
    for detail in details:  # straight lines, such as horizons and frames, agree by chance
        detail -= cv2.blur(detail, (_LINE, 1)) + cv2.blur(detail, (1, _LINE))

    # The mean product of two different pictures, which is zero wherever they have nothing in common.
    count, total = len(details), details.sum(axis=0)
    agreement = cv2.blur((total**2 - np.square(details).sum(axis=0)) / (count * (count - 1)), (9, 9))
    level = float(np.quantile(agreement[inner], 0.95))
    chance = 8 * np.median(abs(agreement[np.count_nonzero(details, axis=0) > count / 2]))
    gap = int(np.clip(zoom * size.min(), 14, 40))
    if level <= chance or not (region := _region(agreement > max(_LEAST_AGREEMENT * level, chance), inner, gap)).any():
        return None
    rows, columns = np.nonzero(region)
    start, stop = np.array([columns.min(), rows.min()]), np.array([columns.max(), rows.max()]) + 1
    weights = (total / count * region * np.clip(agreement / level, 0, 1))[_slices(start, stop)]
    moved = (start + stop - canvas) / 2 / zoom
    centred = {picture: fit._replace(centre=fit.centre + fit.scale * moved) for picture, fit in fits.items()}
    return Template(weights.astype(np.float32), colour, zoom), centred


def _aligned_band(picture: Picture, fit: Fit, zoom: float, canvas: np.ndarray) -> np.ndarray:
    """[height, width, 3] of the size `canvas`, with the fit in the middle at the scale 1. Zero beyond the picture."""
    step = fit.scale / zoom  # pixels of the picture for one of the canvas
    corner = fit.centre - canvas * step / 2
    start, stop = np.ceil(np.clip([-corner / step, (picture.size - corner) / step], 0, canvas)).astype(int)
    band = np.zeros((*canvas[::-1], 3), np.float32)
    if (stop > start).all():
        size, middle = np.maximum(np.rint((stop - start) * step), 1).astype(int), corner + (start + stop) * step / 2
        window = cv2.getRectSubPix(picture.pixels, size.tolist(), (middle - 0.5).tolist())
        band[_slices(start, stop)] = band_of(resized(window, stop - start).astype(np.float32))
    return band


def _slices(start: np.ndarray, stop: np.ndarray) -> tuple[slice, slice]:
    return slice(int(start[1]), int(np.ceil(stop[1]))), slice(int(start[0]), int(np.ceil(stop[0])))


def _clearest_colour(bands: np.ndarray) -> np.ndarray:
    """Fisher's direction. Photos vary little in hue, so an orange date shows best there."""
    mean = bands.mean(axis=0)
    common, rest = (each.reshape(-1, 3).T @ each.reshape(-1, 3) / each[..., 0].size for each in (mean, bands - mean))
    colour = scipy.linalg.eigh(common, rest + (0.01 * np.trace(rest) + 4) * np.eye(3))[1][:, -1]
    colour *= np.sign(colour[abs(colour).argmax()]) / 3**0.5 / np.linalg.norm(colour)
    # Weaker, for a bold mark: then faint look-alikes stay below the contrast that is evened out.
    weakest = np.quantile(np.sqrt(np.square(bands @ colour).mean(axis=(1, 2))), 0.1)
    return (colour * min(_BOLD / max(weakest, 1e-6), 1)).astype(np.float32)


def _region(agrees: np.ndarray, inner: tuple[slice, slice], gap: int) -> np.ndarray:
    """The agreeing places that reach into `inner`, across gaps like those between words and lines."""
    solid = cv2.morphologyEx(agrees.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    labels = cv2.connectedComponents(cv2.dilate(solid, np.ones((gap // 3, gap), np.uint8)))[1]
    return solid.view(bool) & np.isin(labels, labels[inner][solid[inner] > 0])
