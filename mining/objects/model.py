"""The fitted model, and the objects that it finds in a grid."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mining.catalog.findings import MIN_SCORE
from mining.features.maps import Arrays
from mining.objects.maps import category_maps, fit_classifier, labelled_maps
from mining.objects.parting import Parter
from mining.objects.regions import region_boxes, region_scores, regions
from mining.objects.tokens import flat, unit, unit_grid

_CONFUSED = 0.3  # the cosine above which the maps of two categories that never meet are of one object
_MOST_KINDS = 20  # of such objects in one image
_FAINTEST = 0.01  # a map with a lower peak shows nothing
_IMAGES_FOR_PARTING = 600


class Boxes(NamedTuple):
    """The objects in one image, best first."""

    category: np.ndarray  # indices into the model's categories
    score: np.ndarray
    box: np.ndarray  # [objects, 4], as shares of the image


def fit_group(grids: Sequence[np.ndarray], labels: np.ndarray, mean: np.ndarray, exclusive: bool) -> Arrays:
    """The "mean", the "classifier" and, if one can be had, the fields of a `Parter`, for one group of categories.

    `grids` are a backbone's, and `labels` says which of [images, categories + 1] are present: the last is any other.
    """
    units = [unit_grid(grid, mean) for grid in grids]
    classifier, some = fit_classifier(units, labels, exclusive), units[:_IMAGES_FOR_PARTING]
    maps = (
        (grid, labelled_maps(grid, [classifier], own[:-1], exclusive)) for grid, own in zip(some, labels, strict=False)
    )
    found = [(grid, cells) for grid, heats in maps for heat in np.moveaxis(heats, 2, 0) for cells in regions(heat)]
    parter = Parter.fit(found)
    return {"mean": mean, "classifier": classifier} | (parter._asdict() if parter else {})


@dataclass(frozen=True)
class ObjectModel:
    categories: list[str]
    mean: np.ndarray  # the mean token
    classifiers: list[np.ndarray]  # one for each group of the categories
    parter: Parter | None
    exclusive: bool  # hardly any image had two categories

    @staticmethod
    def of(categories: Sequence[str], fitted: Sequence[Arrays], exclusive: bool) -> "ObjectModel":
        """From what `fit_group` gave for each group, in the order of the categories."""
        classifiers = [group["classifier"] for group in fitted]
        parter = Parter(*(fitted[0][name] for name in Parter._fields)) if "usual" in fitted[0] else None
        return ObjectModel(list(categories), fitted[0]["mean"], classifiers, parter, exclusive)

    def find(self, grid: np.ndarray, min_score: float = MIN_SCORE, labels: Collection[str] | None = None) -> Boxes:
        """The objects in a backbone's [rows, columns, channels].

        With the image's `labels`, only those categories compete, and each keeps its best box whatever its score.
        """
        tokens = unit_grid(grid, self.mean)
        found = [Boxes(np.zeros(0, np.intp), np.zeros(0), np.zeros((0, 4)))]
        for category, heat in self.maps(tokens, min_score, labels).items():
            parts = regions(heat)
            if self.parter:
                parts = [part for cells in parts for part in self.parter.parts(tokens, cells)]
            scores = region_scores(heat, parts)
            kept = scores >= (min_score if labels is None else min(min_score, scores.max()))
            found.append(Boxes(np.full(kept.sum(), category), scores[kept], region_boxes(heat, parts)[kept]))
        joined = Boxes(*map(np.concatenate, zip(*found, strict=True)))
        order = np.argsort(-joined.score, kind="stable")
        return Boxes(*(column[order] for column in joined))

    def maps(self, tokens: np.ndarray, least: float, labels: Collection[str] | None = None) -> dict[int, np.ndarray]:
        """For a grid of unit tokens, the map of each of the `labels`, or else of each category that reaches `least`."""
        if labels is not None:
            own = np.array([name in labels for name in self.categories])
            maps = labelled_maps(tokens, self.classifiers, own, self.exclusive)
            return dict(zip(np.flatnonzero(own).tolist(), np.moveaxis(maps, 2, 0), strict=True))
        maps = category_maps(tokens, self.classifiers)
        if self.exclusive:
            maps = _without_confusion(maps)
        return {
            int(number): maps[..., number] for number in np.flatnonzero(maps.max(axis=(0, 1)) >= max(least, _FAINTEST))
        }


def _without_confusion(maps: np.ndarray) -> np.ndarray:
    """Similar species share one bird between them. The strongest takes the maps that overlap its own."""
    heats = flat(maps).T.copy()
    shapes, waiting = unit(heats), np.argsort(-(heats**2).sum(axis=1), kind="stable")
    for _ in range(_MOST_KINDS):
        if heats[waiting].sum(axis=0).max() < _FAINTEST:
            break
        best, rest = waiting[0], waiting[1:]
        confused = shapes[rest] @ shapes[best] > _CONFUSED
        heats[best] += heats[rest[confused]].sum(axis=0)
        heats[rest[confused]], waiting = 0, rest[~confused]
    return heats.T.reshape(maps.shape)
