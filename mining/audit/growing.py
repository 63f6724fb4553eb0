"""From a few pictures that are laid over each other at a mark, to a template of the whole mark."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import scipy.linalg

from mining.audit.detail import Picture, band_of, evened, grey_of, resized
from mining.audit.template import Fit, Template

_MOST_PICTURES = 16
_SAME_SCALE = 0.02
_BOLD = 5.0  # grey levels of detail, to which a bolder mark is toned down
_LONG_SIDE, _SHORT_SIDE = 128, 16  # a template is reduced to the first, unless it would fall below the second
# These are in template pixels too.
_MARGIN = 20  # around a mark, in which more of it is looked for; around a large one, as much as its size
_LINE = 31  # the length from which a line counts as straight
_HALO = 3  # by which a mark's detail reaches beyond it
_LEAST_AGREEMENT = 0.25  # of a place that is part of the mark, as a share of the agreement in its clearest places

Window = tuple[slice, slice]


def grown(
    template: Template, pictures: Sequence[Picture], fits: Mapping[int, Fit], chosen: Sequence[int]
) -> tuple[Template, dict[int, Fit]] | None:
    """A template of all that the chosen pictures share around their fits, and all the fits moved to its centre."""
    chosen = [chosen[at] for at in np.unique(np.linspace(0, len(chosen) - 1, _MOST_PICTURES).round().astype(int))]
    size = template.size
    zoom = min(max(_LONG_SIDE / size.max(), _SHORT_SIDE / size.min()), 1)
    canvas = np.rint(zoom * size + np.maximum(2 * zoom * size, 2 * _MARGIN)).astype(int)
    bands = np.stack([_aligned_band(pictures[each], fits[each], zoom, canvas) for each in chosen])
    inner, gap = (
        _window((canvas - zoom * size) / 2, (canvas + zoom * size) / 2),
        int(np.clip(zoom * size.min(), 14, 40)),
    )
    colour = _clearest_colour(bands[:, *inner])
    greys = [grey_of(band, colour) for band in bands]
    details = np.stack([_without_lines(evened(grey)) for grey in greys])
    weights, region = _common_detail(details, inner, gap)
    if not region.any():
        return None

    start, stop = _corners(region)
    whole = region.copy()
    if len(chosen) > 3:
        # A logo's outline is lighter than one ground and darker than the next, so only its strength is shared.
        whole |= _strong_in_most(greys, _window(start, stop), gap // 2)
        # Letters are spaced a little differently at each size, so only pictures of one scale agree to the end.
        scales = np.log([fits[each].scale for each in chosen])
        alike = max(abs(scales - scales[:, None]) < _SAME_SCALE, key=sum)
        if 3 <= alike.sum() < len(chosen):
            whole |= _common_detail(details[alike], _window(start, stop), gap)[1]
    corners = _corners(whole)
    halo = np.minimum(_HALO, np.ptp(corners, axis=0) / 4)
    extent = np.append(corners[0] + halo, corners[1] - halo)
    middle = (start + stop) / 2
    moved = {
        each: fit._replace(centre=fit.centre + fit.scale * (middle - canvas / 2) / zoom) for each, fit in fits.items()
    }
    return Template(weights[_window(start, stop)], colour, zoom, (extent - np.tile(middle, 2)) / zoom), moved


def _aligned_band(picture: Picture, fit: Fit, zoom: float, canvas: np.ndarray) -> np.ndarray:
    """[height, width, 3] of the size `canvas`, with the fit in the middle at the scale 1. Zero beyond the picture."""
    step = fit.scale / zoom  # pixels of the picture for one of the canvas
    corner = fit.centre - canvas * step / 2
    start, stop = np.ceil(np.clip([-corner / step, (picture.size - corner) / step], 0, canvas)).astype(int)
    band = np.zeros((*canvas[::-1], 3), np.float32)
    if (stop > start).all():
        size, middle = np.maximum(np.rint((stop - start) * step), 1).astype(int), corner + (start + stop) * step / 2
        window = cv2.getRectSubPix(picture.pixels, size.tolist(), (middle - 0.5).tolist())
        band[_window(start, stop)] = band_of(resized(window, stop - start).astype(np.float32))
    return band


def _clearest_colour(bands: np.ndarray) -> np.ndarray:
    """Fisher's direction. Photos vary little in hue, so an orange date shows best there."""
    mean = bands.mean(axis=0)
    common, rest = (each.reshape(-1, 3).T @ each.reshape(-1, 3) / each[..., 0].size for each in (mean, bands - mean))
    colour = scipy.linalg.eigh(common, rest + (0.01 * np.trace(rest) + 2) * np.eye(3))[1][:, -1]
    colour *= np.sign(colour[abs(colour).argmax()]) / 3**0.5 / np.linalg.norm(colour)
    # Weaker, for a bold mark: then faint look-alikes stay below the contrast that is evened out.
    weakest = np.quantile(np.sqrt(np.square(bands @ colour).mean(axis=(1, 2))), 0.1)
    return (colour * min(_BOLD / max(weakest, 1e-6), 1)).astype(np.float32)


def _without_lines(detail: np.ndarray) -> np.ndarray:
    """Straight ones, such as horizons and frames, agree by chance."""
    return detail - cv2.blur(detail, (_LINE, 1)) - cv2.blur(detail, (1, _LINE))


def _common_detail(details: np.ndarray, inner: Window, gap: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean of [pictures, height, width] as far as they agree, and a mask of the places where they do."""
    # The mean product of two different pictures, which is zero wherever they have nothing in common.
    count, total = len(details), details.sum(axis=0)
    agreement = cv2.blur((total**2 - np.square(details).sum(axis=0)) / (count * (count - 1)), (9, 9))
    level = max(float(np.quantile(agreement[inner], 0.95)), 1e-6)
    chance = 8 * _median_where(abs(agreement), np.count_nonzero(details, axis=0) > count / 2)
    region = _reaching(agreement > max(_LEAST_AGREEMENT * level, chance), inner, gap)
    return (total / count * region * np.clip(agreement / level, 0, 1)).astype(np.float32), region


def _strong_in_most(greys: Sequence[np.ndarray], inner: Window, gap: int) -> np.ndarray:
    """A mask of the places where most of the pictures have strong detail of any shape, if it is weak around them."""
    energy = np.sort([cv2.blur(grey * grey, (5, 5)) for grey in greys], axis=0)[len(greys) // 4]
    shared = energy / (energy + (0.6 * _BOLD) ** 2)
    level, around = np.quantile(shared[inner], 0.8), _median_where(shared, shared > 0)
    return _reaching(shared > max(level / 2, (1 + around) / 2 * level, 3 * around), inner, gap)


def _reaching(mask: np.ndarray, inner: Window, gap: int) -> np.ndarray:
    """The solid parts of the mask that reach into `inner`, across gaps like those between words and lines."""
    solid = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    labels = cv2.connectedComponents(cv2.dilate(solid, np.ones((gap // 3, gap), np.uint8)))[1]
    return solid.view(bool) & np.isin(labels, labels[inner][solid[inner] > 0])


def _median_where(values: np.ndarray, mask: np.ndarray) -> float:
    return float(np.median(values[mask])) if mask.any() else 1.0


def _corners(mask: np.ndarray) -> np.ndarray:
    """[2, 2]: x and y of where its box starts and stops."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([[left, top], [left + width, top + height]])


def _window(start: np.ndarray, stop: np.ndarray) -> Window:
    return slice(int(start[1]), int(np.ceil(stop[1]))), slice(int(start[0]), int(np.ceil(stop[0])))
