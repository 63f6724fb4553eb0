"""Measure the search for doubtful labels, beside cleanlab on the same features and the same swaps.

Usage: python -m benchmarks.suspects DATA [--parts swapped confused cost]

DATA holds the public data sets. `swapped` and `confused` need `pip install cleanlab`. Times are CPU time.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from benchmarks.parts import run_parts
from benchmarks.tables import print_rows
from benchmarks.timing import cpu_seconds
from mining.collection import ImageFile, read_collection
from mining.execution.batching import chunks
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.settings import BackboneSettings
from mining.validation.suspects import find_suspects

TUNED_ON = ("cub12", "flowers17", "scenes15")
HELD_OUT = ("actions", "horses", "xrays")
WRONG_SHARE = 0.05
SEEDS = range(100, 105)

Swap = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]  # another label for every image


@cache
def embedded(source: Path) -> tuple[np.ndarray, np.ndarray]:
    """The pooled features of the default backbone, and the number of each image's category."""
    collection = read_collection(source)
    files = [ImageFile(collection.root, path) for path in collection.images["path"].to_pylist()]
    embedder = Embedder(Backbone.resolve(BackboneSettings()), FeatureCache.from_environment())
    features = np.concatenate([embedder.features(batch).pooled for batch in chunks(files, embedder.images_at_once)])
    names = [categories[0] for categories in collection.images["categories"].to_pylist()]
    return features.astype(np.float32), np.unique(names, return_inverse=True)[1]


def label_table(labels: np.ndarray) -> pa.Table:
    categories = pa.array([[str(label)] for label in labels.tolist()])
    return pa.table({"categories": categories, "uncertain": pa.array([[]] * len(labels), categories.type)})


def by_fieldmark(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    suspects = find_suspects(features, label_table(labels), np.arange(len(labels)))
    return np.isin(np.arange(len(labels)), [] if suspects is None else suspects["image"])


def by_cleanlab(classifier: object, unit: bool, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from cleanlab.filter import find_label_issues

    chances = cross_val_predict(classifier, normalize(features) if unit else features, labels, method="predict_proba")
    return find_label_issues(labels, chances, n_jobs=1)


FINDERS = {
    "Fieldmark": by_fieldmark,
    "cleanlab, logistic": partial(by_cleanlab, LogisticRegression(max_iter=200), False),
    "cleanlab, logistic on unit length": partial(by_cleanlab, LogisticRegression(C=10, max_iter=200), True),
    "cleanlab, 10 neighbours": partial(by_cleanlab, KNeighborsClassifier(10), True),
}


def any_other(features: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return (labels + random.integers(1, labels.max() + 1, len(labels))) % (labels.max() + 1)


def most_alike(features: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    means = normalize([features[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    return np.argsort(means @ means.T, axis=1)[labels, -2]


def compare(data: Path, names: Sequence[str], swap: Swap) -> None:
    """Precision / recall over all seeds, and in brackets the suspects with the labels as published."""

    def row(name: str) -> list[object]:
        features, labels = embedded(data / name)
        noisy = []
        for random in map(np.random.default_rng, SEEDS):
            is_swapped = random.permutation(len(labels)) < round(WRONG_SHARE * len(labels))
            noisy.append(np.where(is_swapped, swap(features, labels, random), labels))
        wrong, cells = np.array(noisy) != labels, []
        for find in FINDERS.values():
            found = np.array([find(features, each) for each in noisy])
            precision = f"{wrong[found].mean():.2f}" if found.any() else "none"
            cells.append(f"{precision} / {found[wrong].mean():.2f} ({find(features, labels).sum()})")
        return [name, len(labels), *cells]

    print_rows(["Set", "Images", *FINDERS], map(row, names))


def measure_cost(data: Path, scratch: Path) -> None:
    def row(images: int, categories: int) -> list[object]:
        random = np.random.default_rng(0)
        labels, centres = random.integers(0, categories, images), random.standard_normal((categories, 384), np.float32)
        features = np.empty((images, 384), np.float16)
        for rows in chunks(np.arange(images), 10_000):
            features[rows] = centres[labels[rows]] + 2 * random.standard_normal((len(rows), 384), np.float32)
        labels[::20] = random.permutation(labels[::20])
        seconds = cpu_seconds(find_suspects, features, label_table(labels), np.arange(images))
        return [f"{images:,}", f"{categories:,}", f"{seconds:.1f} s", f"{1000 * seconds / images:.3f} ms"]

    sizes = (1000, 10), (10_000, 100), (100_000, 2000), (1_000_000, 2000)
    print_rows(["Images", "Categories", "Time", "An image"], (row(*size) for size in sizes))


if __name__ == "__main__":
    parts = {
        "swapped": lambda data, _: compare(data, TUNED_ON + HELD_OUT, any_other),
        "confused": lambda data, _: compare(data, TUNED_ON + HELD_OUT[:1], most_alike),
        "cost": measure_cost,
    }
    run_parts(__doc__, parts)
