"""Which images meet the network at each step. It follows from the seed alone, however many workers share a step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mining.collection import ImageFile
from mining.execution.batching import chunks
from mining.features.embedder import Embedder
from mining.features.views import View
from mining.io.digests import seed_for
from mining.settings import FinetuneSettings

_SMALLEST_CROP = 0.6  # of a side
_MOST_VIEWS_AT_ONCE = 4
_MOST_VALIDATION_IMAGES = 2000


class Example(NamedTuple):
    file: ImageFile  # a fit image, with its content hash
    labels: tuple[int, ...]  # one or more of the classes
    view: View = View()


class Batch(NamedTuple):
    """One worker's part of a step."""

    inputs: np.ndarray  # the trunk's output for the first view of every image, then for the second, and so on
    labels: np.ndarray  # bool [images, classes]


@dataclass(frozen=True)
class Batches:
    examples: Sequence[Example]
    classes: int
    trunk: Embedder
    recipe: FinetuneSettings
    seed: int

    @cached_property
    def validation(self) -> list[int]:
        """A share of each class, which decides when to stop. Every class keeps an image to learn from."""
        left = np.bincount([label for example in self.examples for label in example.labels], minlength=self.classes)
        wanted = np.ceil(left * self.recipe.validation_share)
        chosen = []
        for image in np.random.default_rng(self.seed).permutation(len(self.examples)).tolist():
            labels = list(self.examples[image].labels)
            if wanted[labels].max() > 0 and left[labels].min() > 1:
                chosen.append(image)
                wanted[labels] -= 1
                left[labels] -= 1
        return chosen[:_MOST_VALIDATION_IMAGES]

    @cached_property
    def training(self) -> list[int]:
        return sorted(set(range(len(self.examples))) - set(self.validation))

    @cached_property
    def members(self) -> list[list[int]]:
        """The training images of each class."""
        members: list[list[int]] = [[] for _ in range(self.classes)]
        for image in self.training:
            for label in self.examples[image].labels:
                members[label].append(image)
        return members

    def steps(self, epoch: int) -> np.ndarray:
        """[steps, batch]: every training image, and the first few again to fill the last batch."""
        order = np.random.default_rng([self.seed, epoch]).permutation(self.training)
        return np.resize(order, (-(-len(order) // self.recipe.batch_size), self.recipe.batch_size))

    def checks(self, rank: int, workers: int) -> list[list[int]]:
        """A worker's batches of validation images."""
        return chunks(self.validation[rank::workers], self.recipe.batch_size)

    def epoch(self, rank: int, workers: int, epoch: int) -> Iterator[Batch]:
        """A worker's part of each step, and then its checks."""
        at_once = min(self.recipe.views, _MOST_VIEWS_AT_ONCE) if self.recipe.sampling == "ses" else 1
        for step in self.steps(epoch):
            images = np.array_split(step, workers)[rank].tolist()
            yield self._load(images, [(i, epoch + i + turn) for turn in range(at_once) for i in images])
        yield from map(self.whole, self.checks(rank, workers))

    def whole(self, images: Sequence[int]) -> Batch:
        return self._load(images, [(image, 0) for image in images])

    def view(self, image: int, turn: int) -> View:
        """An image has a few views, taken in turn, so that the trunk runs once for each. The first is all of it."""
        example, index = self.examples[image], turn % self.recipe.views
        if index == 0:
            return example.view
        random = np.random.default_rng(seed_for(example.file.content_hash, index))
        corner, room = np.array(example.view[:2]), np.subtract(example.view[2:4], example.view[:2])
        size = room * random.uniform(_SMALLEST_CROP, 1, 2)
        corner = corner + (room - size) * random.random(2)
        box = np.concatenate([corner, corner + size]).round(4).tolist()
        return View(*box)._replace(side=example.view.side, mirrored=self.recipe.mirror and index % 2 == 1)

    def _load(self, images: Sequence[int], turns: Sequence[tuple[int, int]]) -> Batch:
        files = [self.examples[image].file for image, _ in turns]
        labels = np.zeros((len(images), self.classes), bool)
        for row, image in enumerate(images):
            labels[row, self.examples[image].labels] = True
        return Batch(np.stack(self.trunk.features(files, [self.view(*turn) for turn in turns]).grids), labels)
