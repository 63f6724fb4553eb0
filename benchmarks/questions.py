"""Whether the causes of a model's errors are found, and the groups of an unlabelled collection.

python -m benchmarks.questions DATA [--only planted logo probe strata groups noise] [--sets cub12 actions] [--draws 5]

DATA holds the public data sets.
"""

import argparse
import csv
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import special, stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import normalized_mutual_info_score

import mining
from benchmarks.tables import print_table
from mining.audit.checks import Checks
from mining.collection import Collection, ImageFile, read_collection
from mining.demo.marks import mark_image
from mining.execution.engine import Runner
from mining.execution.stopwatch import Stopwatch
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.geometry.boxes import centres
from mining.io.storage import absolute
from mining.pipeline.explaining import Cause, ErrorJob, find_causes
from mining.pipeline.grouping import pooled_features
from mining.settings import DEFAULT_METHOD, Settings
from mining.targets import Population, choose_population
from mining.targets.errors import class_of, with_errors
from mining.targets.groups import find_groups

CAUSES = "background", "mark", "blur", "occluder", "small object"
_CLASSES, _IMAGES, _SLICE = 6, 360, 20  # images with each cause
_ERRORS_INSIDE, _ERRORS_OUTSIDE = 12, 8
_ERROR_WEIGHT = 10  # in the mixture, against the embeddings
Rows = Iterator[dict[str, object]]


class Planted(NamedTuple):
    table: Path
    masks: dict[str, dict[str, np.ndarray]]  # by cause and path: the pixels that show it


def plant(data: Path, name: str, folder: Path, causes: Sequence[str], images: int = _IMAGES) -> Planted:
    """A table of some images of a set. Each of `causes` is put into a copy of one, whatever its class."""
    random, source = np.random.default_rng(0), read_collection(data / name)
    labelled = [(Path(source.root, row["path"]), row["categories"][0]) for row in source.images.to_pylist()]
    classes = sorted({label for _, label in labelled})[:_CLASSES]
    labelled = [each for each in labelled if each[1] in classes]
    labelled = [labelled[number] for number in random.permutation(len(labelled))[:images]]
    donors = {"background": data / "scenes15/train", "small object": data / "cifar10/train"}
    photos = {
        cause: sorted(next(donors[cause].glob(g)).iterdir())
        for cause, g in zip(donors, ("*[Ff]orest", "truck"), strict=True)
    }
    masks: dict[str, dict[str, np.ndarray]] = {cause: {} for cause in causes}
    folder.mkdir()
    for number, cause in enumerate(causes):
        (file, label), path = labelled[number], folder / f"{number}.jpg"
        picture = Image.open(file).convert("RGB")
        donor = Image.open(photos[cause][number % _SLICE]).convert("RGB") if cause in photos else None
        layer, mask = _layer(cause, picture, donor, random)
        Image.composite(layer, picture, mask).save(path, "JPEG", qtables=Image.open(file).quantization)
        labelled[number], masks[cause][path.name] = (path, label), np.array(mask) > 0
    return Planted(_write(folder / "labels.csv", "category", dict(labelled)), masks)


def _layer(
    cause: str, picture: Image.Image, donor: Image.Image | None, random: np.random.Generator
) -> tuple[Image.Image, Image.Image]:
    """What is laid over the picture, and where."""
    size, layer, mask = np.array(picture.size), picture.copy(), Image.new("L", picture.size)
    side = int(np.sqrt(size.prod()) / (10 if cause == "mark" else 5))
    corner = tuple(random.integers(size - side).tolist())
    if cause == "blur":
        return picture.filter(ImageFilter.GaussianBlur(max(picture.size) / 150)), Image.new("L", picture.size, 255)
    if cause == "background":
        ImageDraw.Draw(mask := Image.new("L", picture.size, 255)).ellipse([*0.15 * size, *0.85 * size], 0)
        return donor.resize(picture.size), mask
    if cause == "occluder":
        extent = tuple((side * random.uniform(0.6, 1, 2)).astype(int).tolist())
        patch = Image.new("RGBA", extent, (*[int(random.integers(40, 200))] * 3, 255))
    else:
        patch = (donor or mark_image("watermark")).convert("RGBA").resize((side, side), Image.Resampling.LANCZOS)
    layer.paste(patch, corner, patch)
    mask.paste(255, (*corner, corner[0] + patch.width, corner[1] + patch.height))
    return layer, mask


class Search:
    """The candidates for a source, which do not depend on the errors, so that many models can be tried quickly."""

    def __init__(self, source: Path, scratch: Path) -> None:
        self.collection = read_collection(source)
        self.paths = np.array(self.collection.images["path"].to_pylist())
        self.labels = [names[0] for names in self.collection.images["categories"].to_pylist()]
        population, out = self._population(np.arange(len(self.paths)) % 10 == 0), absolute(scratch)
        job = ErrorJob(population, out / "none", [DEFAULT_METHOD], Settings(), Runner(), Stopwatch())
        with job.runner.computing():
            self.samples, self.rows, self.audited, self.candidates = job.propose(out)
        self.pooled = _pooled(self.collection)

    def predictions(self, wrong: np.ndarray) -> dict[str, str]:
        return {
            path: "other" if miss else label for path, label, miss in zip(self.paths, self.labels, wrong, strict=True)
        }

    def best(self, wrong: np.ndarray, seed: int) -> Cause | None:
        """The best cause, if it is confirmed."""
        causes = find_causes(self._population(wrong), self.rows, self.candidates, seed)
        return causes[0] if causes and causes[0].p_value <= 0.05 else None

    def best_ten(self, wrong: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that score highest for the best cause, and its box in each, as shares."""
        if (cause := self.best(wrong, seed)) is None:
            return self.rows[:0], np.zeros((0, 4))
        scores, model = self.candidates.scores[:, cause.candidate], self.candidates.model
        ranked = self.rows[np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= cause.threshold)]]
        rows = np.array([row for row in ranked if class_of(cause.errors) in (None, self.labels[row])][:10])
        if cause.candidate < len(model):
            word = model.subset([cause.candidate]).with_threshold(-np.inf)
            return rows, self.samples.sample(rows).features.collect(lambda batch: [word.detect(batch).boxes[:, 0]])[0]
        check = self.candidates.check_at(cause.candidate, cause.threshold)
        found = Checks(self.audited.overlays, [check]).instances(self.audited.seen, 0)
        return rows, found.box[np.searchsorted(found.image, rows)]

    def share_on(self, masks: Mapping[str, np.ndarray], rows: np.ndarray, boxes: np.ndarray) -> float:
        """Of the boxes, those whose centre is on the cause."""
        places = zip(self.paths[rows], centres(boxes), strict=True)
        hits = (
            path in masks and masks[path][*(centre[::-1] * masks[path].shape).astype(int)] for path, centre in places
        )
        return sum(hits) / max(len(rows), 1)

    def _population(self, wrong: np.ndarray) -> Population:
        predicted = {path: {name} for path, name in self.predictions(wrong).items()}
        return choose_population(with_errors(self.collection, predicted, sorted(set(self.labels))), [], None)


def mixture_best_ten(pooled: np.ndarray, labels: list[str], wrong: np.ndarray, seed: int) -> np.ndarray:
    """After Domino: 25 Gaussians on whole-image embeddings, each with its own chance of an error.

    The causes are shared by all classes, so each class's mean is taken away first. Gives the ten images whose
    embeddings best fit the component with the clearest excess of errors.
    """
    classes, random = np.unique(labels, return_inverse=True)[1], np.random.default_rng(seed)
    centred = pooled - np.stack([pooled[classes == each].mean(axis=0) for each in range(classes.max() + 1)])[classes]
    points, outcome = PCA(128, random_state=0).fit_transform(centred), np.eye(2)[wrong.astype(int)]
    shares = (wrong[:, None] == (np.arange(25) == 0)) * (1 + random.random((len(points), 25))) + 1e-3
    for _ in range(30):
        shares /= shares.sum(axis=1, keepdims=True)
        weights = shares / (sizes := shares.sum(axis=0) + 1e-9)
        means = weights.T @ points
        variances = weights.T @ points**2 - means**2 + points.var(axis=0)
        fits = np.log(sizes) - 0.5 * ((points[:, None] - means) ** 2 / variances + np.log(variances)).sum(axis=2)
        shares = special.softmax(fits + _ERROR_WEIGHT * outcome @ np.log(weights.T @ outcome + 1e-6).T, axis=1)
    best = stats.binom.logsf(np.round(wrong @ shares) - 1, np.round(shares.sum(axis=0)), wrong.mean()).argmin()
    return np.argsort(-special.log_softmax(fits, axis=1)[:, best], kind="stable")[:10]


def planted(data: Path, scratch: Path, arguments: argparse.Namespace) -> Rows:
    for name in arguments.sets:
        case = plant(data, name, scratch / name, np.repeat(CAUSES, _SLICE).tolist())
        search, random = Search(case.table, scratch), np.random.default_rng(1)
        for cause, masks in case.masks.items():
            inside, ours, theirs, boxed = np.isin(search.paths, list(masks)), [], [], []
            for draw in range(arguments.draws):
                wrong = _drawn(inside, _ERRORS_INSIDE, random) | _drawn(~inside, _ERRORS_OUTSIDE, random)
                rows, boxes = search.best_ten(wrong, draw)
                ours.append(inside[rows])
                boxed.append(search.share_on(masks, rows, boxes))
                theirs.append(inside[mixture_best_ten(search.pooled, search.labels, wrong, draw)])
            yield {
                "Set": name,
                "Cause": cause,
                "Confirmed": f"{sum(map(bool, map(len, ours)))} of {len(ours)}",
                "Top ten": f"{np.mean([each.mean() if len(each) else 0 for each in ours]):.0%}",
                "Mixture's top ten": f"{np.mean(theirs):.0%}",
                "Boxed on it": f"{np.mean(boxed):.0%}",
            }
        everywhere, runs = np.ones(len(search.paths), bool), 20 * arguments.draws
        fooled = sum(bool(search.best(_drawn(everywhere, 20 + run % 60, random), run)) for run in range(runs))
        yield {"Set": name, "Cause": "none: 20 to 79 random errors", "Confirmed": f"{fooled} of {runs}"}


def logo(data: Path, scratch: Path, arguments: argparse.Namespace) -> Rows:
    """A weak cause: a logo in 58 of 340 images, of which 31% are wrong, against 10% of the others."""
    for name in arguments.sets:
        case = plant(data, name, scratch / f"{name} logo", ["mark"] * 58, images=340)
        search, random, runs = Search(case.table, scratch), np.random.default_rng(1), 4 * arguments.draws
        inside = np.isin(search.paths, list(case.masks["mark"]))
        exact = [_drawn(inside, 18, random) | _drawn(~inside, 29, random) for _ in range(runs)]
        by_chance = list(random.random((runs, len(inside))) < np.where(inside, 0.31, 0.1))
        for title, draws in ("18 of 58, and 29 of 282", exact), ("Each image by chance", by_chance):
            found = [search.best_ten(wrong, run) for run, wrong in enumerate(draws)]
            named = sum(search.share_on(case.masks["mark"], *each) >= 0.9 for each in found)
            yield {"Set": name, "Errors": title, "Confirmed and boxed on the logo": f"{named} of {runs}"}


def probe(data: Path, scratch: Path, _arguments: argparse.Namespace) -> Rows:
    """A linear probe is trained on the training split of `actions`, and judged on the rest."""
    source = read_collection(data / "actions")
    paths, labels, splits = (np.array(source.images[name].to_pylist()) for name in ("path", "categories", "split"))
    pooled, is_test = _pooled(source), splits == "held_out"
    predicted = (
        LogisticRegression(C=100, max_iter=1000).fit(pooled[~is_test], labels[~is_test, 0]).predict(pooled[is_test])
    )
    table = _write(scratch / "probe.csv", "prediction", dict(zip(paths[is_test], predicted, strict=True)))
    catalog = mining.mine(data / "actions", scratch / "probe", predictions=table)
    errors = f"{np.count_nonzero(predicted != labels[is_test, 0])} of {is_test.sum()}"
    for row in catalog.patterns(unconfirmed=True).to_pylist():
        yield {"Errors": errors, "q": row["q_value"], "Cause": json.loads(row["details"])["errors"]["summary"]}


def strata(data: Path, scratch: Path, _arguments: argparse.Namespace) -> Rows:
    """Two kinds of flower, and a label by chance that agrees with the kind in four of five images."""
    files = [file for kind in ("daisy", "tulip") for file in sorted((data / "flowers17" / kind).iterdir())]
    flipped = np.random.default_rng(0).random(len(files)) < 0.2
    with (table := scratch / "strata.csv").open("w", newline="", encoding="utf-8") as stream:
        rows = [
            (f, f.parent.name, "ab"[(f.parent.name == "daisy") ^ flip])
            for f, flip in zip(files, flipped.tolist(), strict=True)
        ]
        csv.writer(stream).writerows([("path", "kind", "chance"), *rows])
    for column, within in ("chance", None), ("chance", "kind"), ("kind", "chance"):
        out, config = scratch / f"{column} {within}", {"audit": {"overlays": False}}
        catalog = mining.mine(table, out, within=within, source_options={"category_column": column}, config=config)
        yield {"Categories": column, "Within": within, "Confirmed": len(catalog.patterns())}


def groups(data: Path, _scratch: Path, _arguments: argparse.Namespace) -> Rows:
    for name in "flowers17", "scenes15", "cub12", "actions":
        source = read_collection(data / name)
        labels, splits = (np.array(source.images[column].to_pylist()) for column in ("categories", "split"))
        found = find_groups(_pooled(source), np.flatnonzero(splits == "fit"), seed=0)
        yield {
            "Set": name,
            "Classes": len(np.unique(labels)),
            "Groups": found.max() + 1,
            "Outliers": np.count_nonzero(found < 0),
            "NMI": f"{normalized_mutual_info_score(labels[:, 0], found):.3f}",
        }


def noise(_data: Path, scratch: Path, arguments: argparse.Namespace) -> Rows:
    """Groups in random parts of a set of pictures that differ only by chance."""
    random = np.random.default_rng(0)
    (folder := scratch / "noise").mkdir()
    for number in range(200):
        coarse = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
        coarse.resize((224, 224), Image.Resampling.BICUBIC).save(folder / f"{number}.png")
    pooled, runs = _pooled(read_collection(folder)), 4 * arguments.draws
    fooled = sum(find_groups(pooled, random.permutation(200)[:120], seed).max() > 0 for seed in range(runs))
    yield {"Set": "200 pictures of smooth noise", "Runs that find groups": f"{fooled} of {runs}"}


def _pooled(source: Collection) -> np.ndarray:
    embedder, runner = Embedder(Backbone.resolve(Settings().backbone), FeatureCache.from_environment()), Runner()
    with runner.computing():
        files = [ImageFile(source.root, path) for path in source.images["path"].to_pylist()]
        return pooled_features(files, embedder, runner)[1].astype(np.float32)


def _drawn(among: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    return np.isin(np.arange(len(among)), random.choice(np.flatnonzero(among), count, replace=False))


def _write(table: Path, title: str, cells: Mapping[Path, str] | Mapping[str, str]) -> Path:
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", title), *cells.items()])
    return table


MEASURES = {measure.__name__: measure for measure in (planted, logo, probe, strata, groups, noise)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--sets", nargs="+", default=["cub12", "actions"])
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            print_table(MEASURES[name](arguments.data.resolve(), Path(scratch).resolve(), arguments))
