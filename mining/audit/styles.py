"""Styles: ranges of a whole-image measure that a target's images fall in, and few others do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from mining.audit.measures import HUES, MEASURES
from mining.settings import AuditSettings

# What is looked for, and its measures. A target gets at most one style of each kind.
KINDS = {
    "colour cast": HUES,
    "brightness": ("brightness", "white level", "black level", "pure white"),
    "greyscale": ("saturation",),
    "blur": ("sharpness",),
    "size or shape": ("side", "aspect ratio"),
    "JPEG quality": ("JPEG quality",),
}
# Each measure's unusual ends: what they mean, and from where those words are true. Ends that say more about what is
# shown than about how are left out.
_LOW = {
    "brightness": ("dark as a whole", 80),
    "white level": ("dim, with no white", 225),
    "saturation": ("greyscale or nearly so", 30),
    "sharpness": ("blurred", np.inf),
}
_HIGH = dict.fromkeys(HUES, ("a colour cast", 8)) | {
    "brightness": ("bright as a whole", 150),
    "black level": ("washed out, with no black", 20),
    "pure white": ("bright or overexposed", 0.1),
    "sharpness": ("sharpened or grainy", 0),
}
# A source has one value of these, which may lie between those of other sources.
_OF_THE_FILE = {
    "aspect ratio": "{} times as wide as high",
    "side": "as large as a square of {} pixels a side",
    "JPEG quality": "saved at a JPEG quality of {}",
}
_MOST_CUTS = 48
_FAR = 1e6  # above every measure


class Style(NamedTuple):
    measure: str
    low: float = -np.inf
    high: float = np.inf

    def scores(self, measures: np.ndarray) -> np.ndarray:
        """For [images, MEASURES]: how far within the range each lies. Negative outside, and NaN if it is unknown."""
        values = measures[:, MEASURES.index(self.measure)]
        return np.minimum(values - self.low, self.high - values)

    def words(self, measures: np.ndarray) -> str:
        """What the images are like, given the measures of some that have it."""
        if self == BORDER:
            return "a border or bars around the picture"
        if self.measure in HUES:  # a neighbouring hue may part the images as well as their own does
            return f"a colour cast: {HUES[measures[:, : len(HUES)].mean(axis=0).argmax()]}"
        if self.measure not in _OF_THE_FILE:
            return (_HIGH if self.high == np.inf else _LOW)[self.measure][0]
        low, high = np.quantile(measures[:, MEASURES.index(self.measure)], [0, 1])
        if self.measure == "JPEG quality" and low > 100:
            return "not saved as JPEG"
        ends = dict.fromkeys(f"{end:.2f}" if self.measure == "aspect ratio" else f"{end:.0f}" for end in (low, high))
        return _OF_THE_FILE[self.measure].format(" to ".join(ends))


BORDER = Style("border", 0.5)


def widest_ranges(name: str) -> list[Style]:
    """Of a measure: its low end and its high end, each as far as there are true words for it."""
    if name in _OF_THE_FILE:
        return [Style(name, high=_FAR), Style(name, low=0)]
    low = [Style(name, high=min(_LOW[name][1], _FAR))] if name in _LOW else []
    return low + ([Style(name, low=_HIGH[name][1])] if name in _HIGH else [])


def find_styles(own: np.ndarray, reference: np.ndarray, settings: AuditSettings) -> list[Style]:
    """From measures, [images, MEASURES], strongest first."""
    best = (max(_best_range(name, own, reference, settings) for name in names) for names in KINDS.values())
    return [style for evidence, style in sorted(best, reverse=True) if evidence >= settings.least_style_evidence]


def _best_range(name: str, own: np.ndarray, reference: np.ndarray, settings: AuditSettings) -> tuple[float, Style]:
    """The range with the largest log-likelihood ratio among those that stand out, and that ratio."""
    inside, outside = (np.sort(side[:, MEASURES.index(name)]) for side in (own, reference))
    below, above = _LOW.get(name, ("", -np.inf))[1], _HIGH.get(name, ("", np.inf))[1]
    cuts = np.union1d(_cuts(inside, outside), [below, above])
    low, high = np.triu_indices(len(cuts), 1)
    if name not in _OF_THE_FILE:
        allowed = ((low == 0) & (cuts[high] <= below)) | ((high == len(cuts) - 1) & (cuts[low] >= above))
        low, high = low[allowed], high[allowed]
    hits, other_hits = (np.diff(np.searchsorted(side, cuts)[[low, high]], axis=0)[0] for side in (inside, outside))
    rate, other_rate = hits / len(inside), other_hits / len(outside)
    evidence = _log_likelihood([hits], [len(inside)]) + _log_likelihood([other_hits], [len(outside)])
    evidence -= _log_likelihood([hits, other_hits], [len(inside), len(outside)])
    evidence *= (rate >= settings.style_rate_ratio * other_rate) & (rate >= settings.least_style_share)
    if not len(evidence):
        return 0.0, Style(name)
    evidence -= np.log(len(evidence))  # among many ranges, one fits by chance
    best = evidence.argmax()
    return float(evidence[best]), Style(name, float(cuts[low[best]]), float(cuts[high[best]]))


def _cuts(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Ascending, between both infinities: points halfway from some of the `inside` values to their neighbours."""
    values = np.unique(np.concatenate([inside, outside])).astype(float)
    between = np.concatenate([[-np.inf], (values[1:] + values[:-1]) / 2, [np.inf]])
    some = np.searchsorted(values, np.quantile(inside, np.linspace(0, 1, _MOST_CUTS), method="nearest"))
    return between[np.unique([0, *some, *some + 1, len(values)])]


def _log_likelihood(hits: Sequence[np.ndarray], images: Sequence[int]) -> np.ndarray:
    """Of groups of images that share one rate."""
    found, total = np.sum(hits, axis=0), sum(images)
    return xlogy(found, found / total) + xlogy(total - found, 1 - found / total)
