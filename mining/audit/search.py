"""The search for overlays in the pictures of one target: from seeds, by way of a few pictures, to all."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mining.audit.detail import Picture, detail_of, zoomed
from mining.audit.growing import grown
from mining.audit.overlay import Overlay
from mining.audit.patches import Seed, patches_of
from mining.audit.template import Fit, Template, cut
from mining.geometry.boxes import centres, holds
from mining.settings import AuditSettings

LOG = lambda *a: None
show = lambda fits: " ".join(f"{p}:{f.score:.2f}" for p, f in sorted(fits.items(), key=lambda x: -x[1].score)[:12])
_FIRST_PICTURES, _MORE_PICTURES = 10, 40  # in which a seed is followed up: at first, and once it has grown
_GLANCES = 5  # pictures of the reference that show whether a template fits anywhere
_ROUNDS = 4
Fits = dict[int, Fit]  # by picture


class Found(NamedTuple):
    overlay: Overlay
    fits: Fits  # in the pictures that have it

    def covers(self, picture: int, point: np.ndarray) -> bool:
        return picture in self.fits and bool(holds(self.overlay.template.box(self.fits[picture]), point))

    def repeats(self, other: "Found") -> bool:
        """Whether most of its fits lie within the other's."""
        return 2 * sum(other.covers(picture, fit.centre) for picture, fit in self.fits.items()) > len(self.fits)


def find_overlays(own: Sequence[Picture], reference: Sequence[Picture], settings: AuditSettings) -> list[Found]:
    """The overlays of the `own` pictures, most frequent first. The `reference` shows what chance likeness scores."""
    tries = round(4 + settings.tries_an_image * len(own))
    seeds = [seed for patches in patches_of(own) for seed in patches.seeds(10 * tries)]
    found: list[Found] = []
    tried = set()
    for seed in sorted(seeds, key=lambda seed: -seed.weight):
        (first, second), middle = seed.pictures, centres(seed.box)
        known = any(each.covers(first, middle) and each.covers(second, middle + seed.shift) for each in found)
        if not known and seed.pictures not in tried and len(tried) < tries:
            tried.add(seed.pictures)
            LOG("seed", seed.pictures, seed.patches.plane.zoom, (seed.box[2:]-seed.box[:2]).round(), seed.box[:2].round(), round(seed.weight,1))
            if (rough := _follow(seed, own, reference)) and (new := _settled(rough, own, reference, settings)):
                found.append(new)
    found.sort(key=lambda each: -len(each.fits))
    return [each for rank, each in enumerate(found) if not any(map(each.repeats, found[:rank]))]


def _follow(seed: Seed, own: Sequence[Picture], reference: Sequence[Picture]) -> Found | None:
    """Grow the seed in the pictures that have like patches. None if it fits the reference nearly as well."""
    template, middle = _shared_by_pair(seed, own), centres(seed.box)
    shifts = seed.patches.likely_shifts(seed.pictures[0], seed.box, _FIRST_PICTURES)
    shifts |= dict(zip(seed.pictures, (np.zeros(2), seed.shift), strict=True))
    fits = _refitted(template, own, {picture: Fit(0, middle + by, 1) for picture, by in shifts.items()}, 1.2)
    LOG(" first", show(fits))
    for _ in range(_ROUNDS):
        ranked = sorted((fit.score for fit in fits.values()), reverse=True)
        if len(ranked) < 3 or not (larger := grown(template, own, fits, _above(fits, 0.8 * ranked[2]))):
            return None
        size, template = template.size, larger[0]
        fits = _refitted(template, own, larger[1])
        LOG(" grown", template.size.round(), template.colour.round(2), show(fits))
        if (template.size < 1.3 * size).all():
            break

    ranked = sorted((fit.score for fit in fits.values()), reverse=True)
    best = max(fits, key=lambda picture: fits[picture].score)
    around = np.tile(fits[best].centre / own[best].size, 2) + 0.2 * np.array([-1, -1, 1, 1])
    glances = [template.best_fit(each, around * np.tile(each.size, 2), np.ones(1)) for each in reference[:_GLANCES]]
    chance = np.median([fit.score for fit in glances])
    LOG(" glance %.2f" % chance)
    if len(ranked) < 4 or not 0 < 2 * chance < ranked[3]:
        return None
    shifts = seed.patches.likely_shifts(best, template.box(fits[best]), _MORE_PICTURES)
    more = {other: fits[best]._replace(centre=fits[best].centre + by) for other, by in shifts.items() if other not in fits}
    fits |= _refitted(template, own, more, 1.25)
    clear = {picture: fits[picture] for picture in _above(fits, min(chance + 0.5 * (ranked[2] - chance), ranked[3]))}
    if not (larger := grown(template, own, clear, list(clear))):
        return None
    clear = _refitted(larger[0], own, larger[1])
    LOG(" more", len(clear), larger[0].size.round(), show(clear))
    return Found(Overlay.around(larger[0], own, clear), clear)


def _settled(
    rough: Found, own: Sequence[Picture], reference: Sequence[Picture], settings: AuditSettings
) -> Found | None:
    """Look in all pictures, and learn again from those that have it, until few more do."""
    overlay, known = rough
    for turn in range(_ROUNDS):
        chance = np.array([overlay.best_fit(picture).score for picture in reference[: settings.reference]])
        usual, typical = np.median(chance), np.median([fit.score for fit in known.values()])
        spread = 1.48 * np.median(abs(chance - usual))  # the standard deviation, even if a few have the overlay
        threshold = usual + max(settings.least_lead * spread, 0.3 * (typical - usual))
        LOG(" null thr %.2f low %.2f sp %.3f typ %.2f" % (threshold, usual, spread, typical))
        if not 0 < threshold < 0.85 * typical:
            return None
        fits = dict(enumerate(map(overlay.best_fit, own)))
        LOG(" dense", show(fits), overlay.centres.round(2))
        before, known = len(known), {picture: fits[picture] for picture in _above(fits, threshold)}
        if len(known) < settings.fewest_images:
            return None
        if len(known) <= 1.15 * before or turn == _ROUNDS - 1 or not (larger := grown(overlay.template, own, known, list(known))):
            break
        known = _refitted(larger[0], own, larger[1])
        overlay = Overlay.around(larger[0], own, known)
    return Found(replace(overlay, threshold=threshold), known)


def _shared_by_pair(seed: Seed, own: Sequence[Picture]) -> Template:
    (start, stop), (colour, zoom, _) = np.rint(seed.box).astype(int).reshape(2, 2), seed.patches.plane
    zoom = min(zoom, max(64 / (stop - start).max(), 16 / (stop - start).min()))
    ends = zip(seed.pictures, (0, np.rint(seed.shift).astype(int)), strict=True)
    a, b = (detail_of(zoomed(cut(own[each].pixels, start + by, stop + by), zoom), colour) for each, by in ends)
    return Template(np.where(a * b > 0, a + b, 0), colour, zoom)


def _refitted(template: Template, own: Sequence[Picture], fits: Fits, leeway: float = 1.04) -> Fits:
    """The best fit near each, at up to `leeway` times its scale or as much below."""
    slack = np.array([-1, -1, 1, 1]) * np.tile(2 / template.zoom + (leeway - 1) / 2 * template.size, 2)
    return {
        picture: template.best_fit(
            own[picture], np.tile(fit.centre, 2) + slack, template.scales_between(fit.scale / leeway, fit.scale * leeway)
        )
        for picture, fit in fits.items()
    }


def _above(fits: Fits, score: float) -> list[int]:
    """The pictures whose fits reach it, best first."""
    return sorted((picture for picture, fit in fits.items() if fit.score >= score), key=lambda each: -fits[each].score)
