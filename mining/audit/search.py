"""The search for overlays in the pictures of one target: from seeds, by way of a few pictures, to all."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from mining.audit.detail import Picture, detail_of, zoomed
from mining.audit.growing import grown
from mining.audit.overlay import Overlay
from mining.audit.patches import Seed, patches_of
from mining.audit.template import Fit, Template, cut
from mining.geometry.boxes import area, centres, holds
from mining.settings import AuditSettings

_FIRST_PICTURES, _MORE_PICTURES = 10, 40  # in which a seed is followed up: at first, and once it has grown
_GLANCES = 5  # pictures of the reference that show whether a template fits anywhere
_ANGLES, _LOOKS = (-30, -20, -10, 10, 20, 30), 12  # degrees, and the pictures in which they are tried
_ROUNDS, _MANY_MORE = 4, 1.15
_ONE_PLACE = 0.05  # the share of the picture within which the centre stays
# Outlines of like shapes agree by chance. They have little isotropy, and no one size.
_LEAST_ISOTROPY, _PLAIN_ISOTROPY, _ONE_SIZE = 0.12, 0.25, 1.3
_LEAST_RATIO = 1.8  # of an overlay's usual score to that of chance. Birds' eyes reach 1.6
Fits = dict[int, Fit]  # by picture


class Found(NamedTuple):
    overlay: Overlay
    fits: Fits  # in the pictures that have it

    def covers(self, picture: int, point: np.ndarray) -> bool:
        return picture in self.fits and bool(holds(self.overlay.template.box(self.fits[picture]), point))

    def repeats(self, other: "Found") -> bool:
        """Whether most of its fits lie within the other's, or around them."""
        same = (
            other.covers(picture, fit.centre) or self.covers(picture, other.fits[picture].centre)
            for picture, fit in self.fits.items()
            if picture in other.fits
        )
        return 2 * sum(same) > len(self.fits)


def find_overlays(own: Sequence[Picture], reference: Sequence[Picture], settings: AuditSettings) -> list[Found]:
    """The overlays of the `own` pictures, most frequent first. The `reference` shows what chance likeness scores."""
    tries = round(settings.fewest_images + settings.tries_an_image * len(own))
    seeds = [seed for patches in patches_of(own) for seed in patches.seeds(10 * tries)]
    found: list[Found] = []
    tried = set[tuple[int, int]]()
    for seed in sorted(seeds, key=lambda seed: -seed.weight):
        (first, second), middle = seed.pictures, centres(seed.box)
        known = any(each.covers(first, middle) and each.covers(second, middle + seed.shift) for each in found)
        if not known and seed.pictures not in tried and len(tried) < tries:
            tried.add(seed.pictures)
            if (rough := _followed(seed, own, reference)) and not any(map(rough.repeats, found)):
                found += filter(None, [_settled(rough, own, reference, settings)])
    found.sort(key=lambda each: -len(each.fits))
    distinct = (each for rank, each in enumerate(found) if not any(map(each.repeats, found[:rank])))
    return [each for each in distinct if not _is_in_the_scene(each, own)]


def _is_in_the_scene(found: Found, own: Sequence[Picture]) -> bool:
    """Whether other pictures have it at other angles, as they would a sign. One that keeps to an edge never is."""
    overlay, others = found.overlay, [picture for number, picture in enumerate(own) if number not in found.fits]
    if (area(overlay.centres) < _ONE_PLACE and abs(centres(overlay.centres) - 0.5).max() > 0.3) or not others:
        return False
    turned = [replace(overlay, template=overlay.template.turned(angle)) for angle in _ANGLES]
    clear = (3 * overlay.threshold + np.median(_ranked(found.fits))) / 4  # several angles give chance several tries
    has_it = [any(each.fits(picture)[0].score >= clear for each in turned) for picture in others[:_LOOKS]]
    return sum(has_it) > 1 and np.mean(has_it) * len(others) > len(found.fits) / 2


def _followed(seed: Seed, own: Sequence[Picture], reference: Sequence[Picture]) -> Found | None:
    """Grow the seed in the pictures that have like patches. None if it fits the reference nearly as well."""
    template, middle = _shared_by_pair(seed, own), centres(seed.box)
    if template.isotropy < _LEAST_ISOTROPY:
        return None
    shifts = seed.patches.likely_shifts(seed.pictures[0], seed.box, _FIRST_PICTURES)
    shifts |= dict(zip(seed.pictures, (np.zeros(2), seed.shift), strict=True))
    fits = _refitted(template, own, {picture: Fit(0, middle + by, 1) for picture, by in shifts.items()}, 1.2)
    if len(fits) < 3 or not (whole := _whole(template, own, fits, lambda fits: _above(fits, 0.75 * _ranked(fits)[1]))):
        return None

    template, fits = whole
    best, second = _above(fits, 0)[0], _ranked(fits)[1]
    nearby = np.tile(fits[best].centre / own[best].size, 2) + 0.2 * np.array([-1, -1, 1, 1])
    glances = (template.fits(each, nearby * np.tile(each.size, 2), np.ones(1))[0] for each in reference[:_GLANCES])
    chance = np.median([fit.score for fit in glances])
    if not 0 < 2 * chance < second:
        return None

    shifts = seed.patches.likely_shifts(best, template.box(fits[best]), _MORE_PICTURES)
    more = {each: fits[best]._replace(centre=fits[best].centre + by) for each, by in shifts.items() if each not in fits}
    fits |= _refitted(template, own, more, 1.25)
    clear = _above(fits, max(2 * chance, chance + 0.4 * (second - chance)))
    found = _learned(template, own, {each: fits[each] for each in clear}) if len(clear) >= 2 else None
    # Two pictures are a weak lead, and worth following only if there is just one place to look.
    return found if found and (len(clear) > 2 or area(found.overlay.centres) < _ONE_PLACE) else None


def _settled(
    rough: Found, own: Sequence[Picture], reference: Sequence[Picture], settings: AuditSettings
) -> Found | None:
    """Look in all pictures, and learn again from those that have it, while that finds many more."""
    best, known = None, rough
    for _ in range(_ROUNDS):
        overlay, typical = known.overlay, np.median(_ranked(known.fits))
        scores = (overlay.fits(picture)[0].score for picture in reference)
        if typical < _LEAST_RATIO * np.median(first := list(islice(scores, _GLANCES))):
            break
        chance = np.array([*first, *scores])
        usual = np.median(chance)
        spread = 1.48 * np.median(abs(chance - usual))  # the standard deviation, even if a few have the overlay
        lowest = usual + max(settings.least_lead * spread, 0.2 * (typical - usual))
        if not 0 < lowest < 0.8 * typical or typical < _LEAST_RATIO * usual:
            break
        fits = {number: overlay.fits(picture)[0] for number, picture in enumerate(own)}
        threshold = _in_widest_gap(np.append(chance, _ranked(fits)), lowest, (lowest + typical) / 2)
        fits = {number: fits[number] for number in _above(fits, threshold)}
        if len(fits) < (len(best.fits) if best else settings.fewest_images):
            break
        best = Found(replace(overlay, threshold=threshold), fits)
        if len(fits) <= _MANY_MORE * len(known.fits) or not (learned := _learned(overlay.template, own, fits)):
            break
        known = learned
    return best


def _in_widest_gap(scores: np.ndarray, lowest: float, highest: float) -> float:
    """Between these bounds. Gaps are ratios, since a faint mark may score half of what a bold one does."""
    ends = np.log(np.sort(np.append(scores[(lowest < scores) & (scores < highest)], [lowest, highest])))
    widest = np.diff(ends).argmax()
    return float(np.exp(ends[widest : widest + 2].mean()))


def _learned(template: Template, own: Sequence[Picture], fits: Fits) -> Found | None:
    """The overlay that all these fits show."""
    whole = _whole(template, own, fits, lambda fits: _above(fits, -np.inf))
    if not whole:
        return None
    overlay = Overlay.around(whole[0], own, whole[1])
    is_outline = (
        whole[0].isotropy < _PLAIN_ISOTROPY and np.nanmin(overlay.sizes[:, 1] / overlay.sizes[:, 0]) > _ONE_SIZE
    )
    return None if is_outline else Found(overlay, whole[1])


def _whole(
    template: Template, own: Sequence[Picture], fits: Fits, choose: Callable[[Fits], list[int]]
) -> tuple[Template, Fits] | None:
    """Grow the template in the chosen pictures, and fit it again, until it stops growing."""
    for _ in range(_ROUNDS):
        larger = grown(template, own, fits, chosen := choose(fits))
        if not larger or larger[0].isotropy < _LEAST_ISOTROPY:
            return None
        size, template = template.size, larger[0]
        fits = _refitted(template, own, larger[1], 1.04, finer=3)  # exactly, or the far end would not line up
        if (template.size < 1.15 * size).all() and len(choose(fits)) <= len(chosen):
            break
    return template, fits


def _shared_by_pair(seed: Seed, own: Sequence[Picture]) -> Template:
    (start, stop), (colour, zoom, _) = np.rint(seed.box).astype(int).reshape(2, 2), seed.patches.plane
    zoom = min(zoom, max(64 / (stop - start).max(), 16 / (stop - start).min()))
    ends = zip(seed.pictures, (0, np.rint(seed.shift).astype(int)), strict=True)
    windows = (zoomed(cut(own[each].pixels, start + by, stop + by), zoom) for each, by in ends)
    a, b = (detail_of(window, colour) for window in windows)
    return Template(np.where(a * b > 0, a + b, 0), colour, zoom, seed.box - np.tile(centres(seed.box), 2))


def _refitted(template: Template, own: Sequence[Picture], fits: Fits, leeway: float, finer: int = 1) -> Fits:
    """The best fit near each, at up to `leeway` times its scale or as much below."""
    slack = np.array([-1, -1, 1, 1]) * np.tile(2 / template.zoom + (leeway - 1) / 2 * template.size, 2)
    refitted = {}
    for picture, fit in fits.items():
        scales = template.scales_between(fit.scale / leeway, fit.scale * leeway, finer)
        refitted[picture] = template.fits(own[picture], np.tile(fit.centre, 2) + slack, scales)[0]
    return refitted


def _ranked(fits: Fits) -> list[float]:
    return sorted((fit.score for fit in fits.values()), reverse=True)


def _above(fits: Fits, score: float) -> list[int]:
    """The pictures whose fits reach it, best first."""
    return sorted((picture for picture, fit in fits.items() if fit.score >= score), key=lambda each: -fits[each].score)
