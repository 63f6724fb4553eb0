"""What a method must provide, and what the pipeline lends it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch

from mining.collection import ImageFile
from mining.execution.engine import Placement
from mining.features.embedder import Embedder
from mining.features.maps import Arrays as Arrays
from mining.features.maps import Features, FeatureSet
from mining.geometry.instances import Instances, map_instances
from mining.geometry.regions import HALF_HEIGHT, peak_boxes
from mining.settings import Options

# Under this name candidates may bring out-of-fold scores, [patterns, own images and then reference images], since
# in-sample scores would set the thresholds too high. They are not stored.
UNSEEN_SCORES = "unseen_scores"
# Under this name they may say which of the own images have each mark, [patterns, own images]; none for other patterns.
MARKED_IMAGES = "marked_images"
# Under this name detectors may say which are spots, [patterns]: small things, of which an image may have many.
IS_SPOT = "is_spot"
FIT_F1 = "fit_f1"  # the name under which selection adds each detector's F1 on the fit images
Differentiable = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]  # from pixels to maps and pooled vectors
MinerOptions = TypeVar("MinerOptions", bound=Options)


@dataclass(frozen=True)
class Sample:
    """Some `fit` images, all readable and each of another family. Features load on first use."""

    files: Sequence[ImageFile]
    categories: Sequence[Sequence[str]]
    embedder: Embedder

    def __len__(self) -> int:
        return len(self.files)

    @cached_property
    def features(self) -> FeatureSet:
        return self.embedder.features(self.files)

    def subset(self, images: Iterable[int]) -> "Sample":
        """Loads its own features only."""
        chosen = list(images)
        return Sample([self.files[i] for i in chosen], [self.categories[i] for i in chosen], self.embedder)

    def first(self, count: int) -> "Sample":
        return self.subset(range(min(count, len(self))))


@dataclass(frozen=True)
class Task:
    target: str
    own: Sample  # the target's positives
    reference: Sample  # its negatives; empty if it has none
    share: float  # of the positives among all fit images on both sides, up to the selection's `largest_share`
    shared: Arrays  # what `prepare` returned
    seed: int
    fold: int = 0
    # For each own image, the boxes of the watermarks and stamps that the audit found: [boxes, 4], as shares.
    overlays: Sequence[np.ndarray] = ()  # empty if no image has one
    reference_overlays: Sequence[np.ndarray] = ()  # the same for each image of the reference
    # For each own image, [rows, columns]: above zero on the subject, and below it on the background.
    prominence: Sequence[np.ndarray] = ()  # empty where the place is the subject
    # Likewise: above zero on the target's own thing, and below it on what merely comes with that.
    ownership: Sequence[np.ndarray] = ()  # empty where images have one label each
    images_are_alike: bool = False  # in the whole collection, so that small things may be all that differs


class Detections(NamedTuple):
    """The best place for each pattern in each image."""

    scores: np.ndarray  # [images, patterns]; higher is surer
    boxes: np.ndarray  # [images, patterns, 4]: left, top, right, bottom as shares; needed only where it occurs


@dataclass(frozen=True)
class Description:
    kind: Literal["region", "object", "part", "grid"] = "region"
    details: dict[str, Any] = field(default_factory=dict)  # stored as JSON in the patterns table


class Miner(ABC, Generic[MinerOptions]):
    """Detectors are plain arrays whose first axis is the pattern; the other axes agree between targets.

    A target's candidates go through `mining.selection`, which adds their "threshold" and the "level" at which their
    boxes are cut. A miner that needs no negatives returns its final patterns, best first, with their thresholds.
    """

    options_type: ClassVar[type[Options]] = Options
    placement: ClassVar[Placement] = "actors"
    focus_weight: ClassVar[float] = 0.7  # in a pattern's rank, against F1: of being in one place and of one look

    def __init__(self, options: MinerOptions) -> None:
        self.options = options

    def prepare(self, sample: Sample, seed: int) -> Arrays:
        """Learn what all targets share, from a bounded sample of the whole collection."""
        return {}

    @property
    def folds(self) -> int:
        """How often `fit` is called for a target, each time with another `task.fold`."""
        return 1

    @abstractmethod
    def fit(self, task: Task) -> Arrays:
        """Candidate detectors; or, for one of several folds, whatever `combine` needs."""

    def combine(self, task: Task, fitted: list[Arrays]) -> Arrays:
        """A target's candidate detectors, from the results of its folds in order."""
        return fitted[0]

    @abstractmethod
    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        """Response maps, [images, patterns, rows, columns]. Crops have fewer rows and columns than images."""

    def detect(self, shared: Arrays, detectors: Arrays, features: Features) -> Detections:
        """A pattern scores its map's maximum, and its box is the extent of that peak."""
        maps = self.respond(shared, detectors, features)
        scores = maps.max(axis=(2, 3))
        occurs = scores >= detectors.get("threshold", -np.inf)
        boxes = np.zeros((*scores.shape, 4), np.float32)
        boxes[occurs] = peak_boxes(
            maps[occurs], np.broadcast_to(detectors.get("level", HALF_HEIGHT), occurs.shape)[occurs]
        )
        return Detections(scores, boxes)

    def instances(self, shared: Arrays, detectors: Arrays, features: Features) -> Instances:
        """Every place that reaches its pattern's threshold, by image and pattern, and that of `detect` first."""
        levels = detectors.get("level", np.full(pattern_count(detectors), HALF_HEIGHT))
        maps = self.respond(shared, detectors, features)
        return map_instances(maps, detectors["threshold"], levels, spots_among(detectors))

    def likeness(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        """[images, patterns]: what the locality check compares between images and crops, so it must survive a zoom."""
        return self.respond(shared, detectors, features).max(axis=(2, 3))

    def describe(self, detector: Arrays) -> Description:
        """Of one pattern: `detector` holds its row of each array."""
        return Description()

    def pixel_mask(
        self, shared: Arrays, detector: Arrays, network: Differentiable, pixels: np.ndarray
    ) -> np.ndarray | None:
        """Which of `pixels`, uint8 [height, width, 3], one pattern's best occurrence rests on: bool [height, width].

        `detector` is as in `describe`, and `network` is in float32. None if the method has only response maps.
        """
        return None


def pattern_count(detectors: Arrays) -> int:
    return len(next(iter(detectors.values()), ()))


def spots_among(detectors: Arrays) -> np.ndarray:
    """[patterns]: whether each is a spot."""
    return detectors.get(IS_SPOT, np.zeros(pattern_count(detectors), bool))


def take(detectors: Arrays, patterns: int | Sequence[int] | np.ndarray) -> Arrays:
    return {name: array[np.asarray(patterns, np.intp)] for name, array in detectors.items()}


def concatenate(groups: Sequence[Arrays]) -> Arrays:
    filled = [group for group in groups if pattern_count(group)]
    return {name: np.concatenate([group[name] for group in filled]) for name in filled[0]} if filled else {}
