"""A catalog as a step of a scikit-learn pipeline."""

import os
from collections.abc import Iterable
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from mining.catalog import Catalog
from mining.collection import ImageFile
from mining.detection.stored import load_detectors, score_matrix
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.io.storage import Location, absolute


class PatternScores(TransformerMixin, BaseEstimator):
    """From paths of images to one score for each of a catalog's patterns. `fit` only loads the detectors."""

    def __init__(
        self,
        catalog: Catalog | Location,
        *,
        category: str | None = None,
        method: str | None = None,
        top: int | None = None,
        unconfirmed: bool = False,
        weights: Location | None = None,
        device: str = "auto",
    ) -> None:
        self.catalog = catalog
        self.category = category
        self.method = method
        self.top = top
        self.unconfirmed = unconfirmed
        self.weights = weights
        self.device = device

    def fit(self, X: object = None, y: object = None) -> Self:
        catalog = Catalog.open(self.catalog)
        self.patterns_ = catalog.patterns(self.category, self.method, self.top, self.unconfirmed)
        if not len(self.patterns_):
            raise InputError("The catalog has no such confirmed patterns. unconfirmed=True includes the candidates.")
        with Runner(device=self.device).computing():
            self.detectors_ = load_detectors(catalog, self.patterns_, self.weights)
        return self

    def transform(self, X: Iterable[Location]) -> np.ndarray:
        """[images, patterns], for a list of paths or a table with one column of them."""
        check_is_fitted(self)
        paths = np.asarray(X if hasattr(X, "shape") or isinstance(X, str | os.PathLike) else list(X), object)
        if paths.ndim == 0 or paths.size != len(paths) or not all(isinstance(p, str | os.PathLike) for p in paths.flat):
            raise InputError("PatternScores takes a list of paths of image files.")
        files = [ImageFile(str(path.parent), path.name) for path in map(absolute, paths.flat)]
        return score_matrix(self.detectors_, files, Runner(device=self.device))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The patterns' ids."""
        check_is_fitted(self)
        return np.array(self.patterns_["pattern_id"].to_pylist(), object)
