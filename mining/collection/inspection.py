"""What was understood of a collection, after decoding every image."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mining.collection.collection import Collection
from mining.collection.decoding import UnreadableImage, decode
from mining.collection.image_files import read_image_bytes
from mining.errors import InputError
from mining.execution.batching import in_threads

TINY_BELOW = 10


@dataclass(frozen=True)
class Inspection:
    """All counts are of readable images."""

    format: str
    images: int
    categories: dict[str, int]
    splits: dict[str, int]
    without_category: int
    tiny_categories: list[str]
    skipped: list[dict[str, str]]
    notes: list[str]
    description: str


def inspect_collection(collection: Collection, progress: Callable[[int], None] | None = None) -> Inspection:
    """Decode every image. `progress` is called with the number of images finished since its last call."""
    categories: Counter[str] = Counter()
    splits = {"fit": 0, "held_out": 0}
    without_category = 0
    skipped = []
    faults = in_threads(partial(_fault, collection.root), collection.images["path"].to_pylist())
    batches = collection.images.select(["path", "categories", "split"]).to_batches(max_chunksize=512)
    for image, fault in zip((row for batch in batches for row in batch.to_pylist()), faults, strict=True):
        if fault:
            skipped.append({"path": image["path"], "reason": fault})
        else:
            categories.update(image["categories"])
            splits[image["split"]] += 1
            without_category += not image["categories"]
        if progress:
            progress(1)
    if len(skipped) == len(collection.images):
        raise InputError(
            f"None of the {len(skipped):,} image(s) of {collection.source} can be read. "
            f"The first is {skipped[0]['path'][:300]}: {skipped[0]['reason']}."
        )
    return Inspection(
        format=collection.format,
        images=sum(splits.values()),
        categories=dict(sorted(categories.items())),
        splits=splits,
        without_category=without_category,
        tiny_categories=sorted(name for name, count in categories.items() if count < TINY_BELOW),
        skipped=skipped,
        notes=list(collection.notes),
        description=collection.description,
    )


def _fault(root: str, path: str) -> str | None:
    try:
        decode(read_image_bytes(root, path), at_least=16)
    except UnreadableImage as error:
        return str(error)
    return None
