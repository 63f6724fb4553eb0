"""The audit's pass over images: each one's measures, and its overlays. `mine` and `match` both take it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mining.audit.detail import Picture, picture_of
from mining.audit.measures import MEASURES, measure
from mining.audit.overlay import Overlay
from mining.collection import ImageFile, UnreadableImage, content_hash, read_image_bytes
from mining.execution.background import REQUESTS_AT_ONCE, helper_threads
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.features.embedder import FACTS, ImageFacts
from mining.geometry.instances import Instances

_FEWEST_IMAGES_A_TASK, _MOST_IMAGES_A_TASK, _TASKS = 32, 512, 64


class Seen(NamedTuple):
    """Rows are NaN for an image that cannot be read."""

    facts: pa.Table  # `FACTS`, without fingerprints
    measures: np.ndarray  # [images, MEASURES]
    scores: np.ndarray  # [images, overlays]: the best of each, above its threshold or not
    overlays: Instances  # whose `pattern` is the overlay's number

    @staticmethod
    def joined(parts: Sequence["Seen"]) -> "Seen":
        facts, measures, scores, found = zip(*parts, strict=True)
        starts = np.cumsum([0, *map(len, measures)])
        moved = [each._replace(image=each.image + start) for each, start in zip(found, starts, strict=False)]
        return Seen(pa.concat_tables(facts), np.concatenate(measures), np.concatenate(scores), Instances.joined(moved))


def look(files: Sequence[ImageFile], overlays: Sequence[Overlay], runner: Runner) -> Seen:
    size = int(np.clip(len(files) // _TASKS, _FEWEST_IMAGES_A_TASK, _MOST_IMAGES_A_TASK))
    return Seen.joined(runner.map("audit", partial(_look, overlays), chunks(files, size), "tasks", "batches"))


def pictures_of(files: Sequence[ImageFile]) -> Iterator[tuple[ImageFacts, Picture | None]]:
    """No picture for a file that cannot be read. Threads wait for an object store."""
    each_of = helper_threads().map if any("://" in file.root for file in files[:1]) else map
    for some in chunks(files, REQUESTS_AT_ONCE):
        yield from each_of(_read, some)


def _read(file: ImageFile) -> tuple[ImageFacts, Picture | None]:
    try:
        picture = picture_of(data := read_image_bytes(file.root, file.path))
    except UnreadableImage as reason:
        return ImageFacts(str(reason)), None
    return ImageFacts("ok", picture.width, picture.height, content_hash(data)), picture


def _look(overlays: Sequence[Overlay], files: Sequence[ImageFile]) -> Seen:
    measures, scores = (
        np.full((len(files), columns), np.nan, np.float32) for columns in (len(MEASURES), len(overlays))
    )
    facts, found = [], []
    for image, (fact, picture) in enumerate(pictures_of(files)):
        facts.append(fact._asdict())
        if picture is None:
            continue
        measures[image] = measure(picture)
        for number, overlay in enumerate(overlays):
            fits = overlay.fits(picture)
            scores[image, number] = fits[0].score
            if fits[0].score >= overlay.threshold:
                boxes = np.array([overlay.box(picture, fit) for fit in fits], np.float32)
                where = np.full(len(fits), image), np.full(len(fits), number)
                found.append(Instances(*where, np.array([fit.score for fit in fits], np.float32), boxes))
    return Seen(pa.Table.from_pylist(facts, FACTS), measures, scores, Instances.joined(found))
