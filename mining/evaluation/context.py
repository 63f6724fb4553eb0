"""What a section of `evaluate` is given: one run, and bounded samples of its images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.layout import StoredRun
from mining.catalog.models import load_embedder, load_model
from mining.catalog.pictures import Pictures
from mining.catalog.trust import check_may_open
from mining.collection import Collection, ImageFile, SourceOptions, read_collection
from mining.execution.engine import Runner
from mining.features.embedder import Embedder
from mining.features.maps import Features
from mining.features.passes import files_of, image_rows, measure_images
from mining.io.storage import Location
from mining.miners.model import Model
from mining.objects.fitting import learnable_categories, object_model
from mining.objects.model import ObjectModel
from mining.settings import parse_options
from mining.targets import WHOLE_COLLECTION

MOST_CATEGORIES = 200
MOST_FIT_IMAGES = 6000
MOST_HELD_OUT_IMAGES = 6000

_CATEGORIES = """
    SELECT name FROM (SELECT unnest(categories) AS name, split FROM all_images WHERE run_id = $run AND status = 'ok')
    WHERE len($mined::VARCHAR[]) = 0 OR list_contains($mined, name)
    GROUP BY name HAVING count_if(split = 'fit') >= 2 ORDER BY md5(name) LIMIT $most
"""

# The images of the evaluated categories, and those that the run compared them with. Fit images are taken from the
# categories in turn, so that a rare one is learnt; held-out images at random, so that the figures are the source's.
_IMAGES = """
    SELECT run_id, image_id, path, content_hash, is_reference, categories, width, height FROM all_images
    WHERE run_id = $run AND status = 'ok' AND split = $split AND (counted OR split = 'fit') AND CASE
        WHEN list_has_any(categories, $categories::VARCHAR[]) OR is_reference THEN true
        WHEN $reference::VARCHAR IS NOT NULL THEN list_contains(categories, $reference)
        ELSE len($categories) = 0 OR (len(categories) > 0 AND len($categories) < $most_categories)
    END
    ORDER BY if(split = 'fit', row_number() OVER (PARTITION BY categories ORDER BY md5(path), image_id), 0),
        md5(path), image_id
    LIMIT $most
"""

Measure = Callable[[Features], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Images:
    """Readable images of the run, in an order that depends on their paths alone."""

    ids: list[str]
    files: list[ImageFile]
    categories: list[list[str]]
    sizes: np.ndarray  # [images, 2]: width and height of the upright original

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, images: Sequence[int] | np.ndarray) -> "Images":
        ids, files, categories = self.ids, self.files, self.categories
        chosen = np.asarray(images, np.intp)
        return Images(
            [ids[i] for i in chosen], [files[i] for i in chosen], [categories[i] for i in chosen], self.sizes[chosen]
        )

    def marks_in(self, marks: pa.Table) -> tuple[np.ndarray, pa.Table]:
        """Of a source's boxes or keypoints, those in these images: the index of each one's image, and their rows."""
        index = pc.index_in(marks["image_id"], pa.array(self.ids, pa.string()))
        return index.drop_null().to_numpy(), marks.filter(index.is_valid())

    def as_shares(self, boxes: pa.Table, image: np.ndarray) -> np.ndarray:
        x, y, width, height = (boxes[name].to_numpy() for name in ("x", "y", "width", "height"))
        return np.column_stack([x, y, x + width, y + height]) / np.tile(self.sizes[image], 2)


@dataclass(frozen=True)
class Context:
    """Stays on the driver: send workers its `model`, `embedder` and files, not the context itself."""

    catalog: Catalog
    run: StoredRun
    runner: Runner
    images: Location | None = None  # where the user says that the images are

    @cached_property
    def collection(self) -> Collection:
        """The source, listed again: the catalog does not hold its boxes and keypoints."""
        options = parse_options(SourceOptions, self.run.settings.source, "source")
        check_may_open(self.catalog.location, self.run.row["source"], "--images", self.images)
        return read_collection(self.run.row["source"], options)

    @cached_property
    def boxes(self) -> pa.Table:
        return self.collection.boxes()

    @cached_property
    def keypoints(self) -> pa.Table:
        return self.collection.keypoints()

    @cached_property
    def model(self) -> Model:
        return load_model(self.run)

    @cached_property
    def embedder(self) -> Embedder:
        return load_embedder(self.run)

    @cached_property
    def categories(self) -> list[str]:
        """Those that were mined (all, for a collection-wide method), or a stable sample of very many."""
        values = {"run": self.run.run_id, "mined": self.run.row["categories"], "most": MOST_CATEGORIES}
        return sorted(self.catalog.query(_CATEGORIES, values)["name"].to_pylist())

    @cached_property
    def category_model(self) -> Model:
        """The patterns of `categories`, whether confirmed or not: that was decided on held-out images."""
        return self.model.subset(self.model.patterns_of([WHOLE_COLLECTION, *self.categories]))

    @cached_property
    def object_model(self) -> ObjectModel | None:
        """That of `match --objects`, if any of `categories` has enough images for one."""
        if set(self.categories).isdisjoint(learnable_categories(self.catalog, self.run)):
            return None
        pictures = Pictures(self.catalog, self.images)
        return object_model(self.catalog, self.run, self.categories, self.embedder, pictures, self.runner)

    @cached_property
    def fit(self) -> Images:
        return self._images("fit", MOST_FIT_IMAGES)

    @cached_property
    def held_out(self) -> Images:
        """Only those that count as evidence: no copy of a fit image, and one for each group."""
        return self._images("held_out", MOST_HELD_OUT_IMAGES)

    def measure(self, title: str, work: Measure, images: Images, embedder: Embedder | None = None) -> list[np.ndarray]:
        """Fan `work` out over the features of one or more images. Each array that it returns has a row an image."""
        rows = image_rows(images.files)
        return measure_images(title, partial(_measure_batch, work), embedder or self.embedder, rows, self.runner)

    def _stored_root(self, image: Mapping[str, Any]) -> str:
        """Where the image was when it was mined. Unlike a search for it, this reads no file."""
        root = self.run.row["reference_root" if image["is_reference"] else "root"]
        for named in root, image["path"]:
            check_may_open(self.catalog.location, named, "--images")
        return root

    def _images(self, split: str, most: int) -> Images:
        run = self.run.row
        values = {"run": self.run.run_id, "split": split, "categories": self.categories, "reference": run["reference"]}
        found = self.catalog.query(_IMAGES, values | {"most": most, "most_categories": MOST_CATEGORIES})
        root = self._stored_root if self.images is None else Pictures(self.catalog, self.images).root
        files = [ImageFile(root(row), row["path"], row["content_hash"]) for row in found.to_pylist()]
        sizes = np.column_stack([found["width"].to_numpy(), found["height"].to_numpy()])
        return Images(found["image_id"].to_pylist(), files, found["categories"].to_pylist(), sizes)


def _measure_batch(work: Measure, embedder: Embedder, rows: pa.Table) -> list[np.ndarray]:
    return embedder.features(files_of(rows)).collect(work)
