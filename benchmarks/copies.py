"""Measure the search for copies: how many it finds, what else it joins, and what it costs.

Usage: python -m benchmarks.copies DATA [--parts found joined cost]

DATA holds the public data sets. Times are CPU time.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from benchmarks.changes import CHANGES, Change, augmented, cropped
from benchmarks.parts import run_parts
from benchmarks.tables import print_rows, print_table
from benchmarks.timing import cpu_seconds
from mining.collection import ImageFile, decode, find_copies, fingerprint, read_collection, read_image_bytes
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.settings import BackboneSettings

TUNED_ON = ("cub12", "scenes15", "xrays", "boards/images")
HELD_OUT = ("voc07-more", "actions", "horses")
COPIES_OF_A_KIND = 30


def photos_of(source: Path) -> list[ImageFile]:
    """In a random order that is always the same."""
    collection = read_collection(source)
    paths = np.random.default_rng(0).permutation(sorted(collection.images["path"].to_pylist()))
    return [ImageFile(collection.root, path) for path in paths.tolist()]


def copies_of(photos: Sequence[ImageFile], changes: Iterable[Change], folder: Path) -> list[ImageFile]:
    """A JPEG file for each photo, made by its change."""
    folder.mkdir(parents=True)
    for number, (photo, change) in enumerate(zip(photos, changes, strict=False)):
        image = decode(read_image_bytes(photo.root, photo.path)).image
        change(image, np.random.default_rng(number)).save(folder / f"{number}.jpg", quality=85)
    return [ImageFile(str(folder), f"{number}.jpg") for number in range(len(photos))]


def fingerprinted(files: Sequence[ImageFile]) -> tuple[list[bytes], list[ImageFile]]:
    """The first arguments of `find_copies`, as a job with the default backbone makes them."""
    embedder = Embedder(Backbone.resolve(BackboneSettings()), FeatureCache.from_environment())
    facts = [fact for batch in chunks(files, embedder.images_at_once) for fact in embedder.embed(batch)[0]]
    hashed = [file._replace(content_hash=fact.content_hash) for file, fact in zip(files, facts, strict=True)]
    return [fact.fingerprint or b"" for fact in facts], hashed


def families_of(files: Sequence[ImageFile]) -> np.ndarray:
    """A label for each file, equal for copies."""
    families = DisjointSet(range(len(files)))
    for pair in find_copies(*fingerprinted(files), Runner()).to_pylist():
        families.merge(pair["first"], pair["second"])
    return np.array([families[row] for row in range(len(files))])


def found_in(source: Path, scratch: Path) -> dict[str, str]:
    """Copies that join their photo's family, by kind, with the whole set around them."""
    photos = photos_of(source)
    # One copy of a photo, so that no other copy can be a bridge to it.
    originals = photos[: COPIES_OF_A_KIND * len(CHANGES)]
    families = families_of(photos + copies_of(originals, cycle(CHANGES.values()), scratch / "single"))
    found = families[: len(originals)] == families[len(photos) :]
    results = {kind: found[start :: len(CHANGES)] for start, kind in enumerate(CHANGES)} | {"All of these": found}

    families = families_of(photos + copies_of(photos[:20] * 3, cycle([augmented]), scratch / "triples"))
    results["Three augmented copies"] = np.tile(families[:20], 3) == families[len(photos) :]

    crops = families_of(photos[4:] + copies_of(photos[:4] * 18, cycle([cropped]), scratch / "crops"))[-4 * 18 :]
    # The photo itself is absent, so a crop is found if it lies in the largest family of its 18.
    results["18 crops, no original"] = np.concatenate([of == np.bincount(of).argmax() for of in crops.reshape(18, 4).T])
    return {kind: f"{found.sum()}/{len(found)}" for kind, found in results.items()}


def measure_found(data: Path, scratch: Path) -> None:
    results = {name: found_in(data / name, scratch / name) for name in TUNED_ON + HELD_OUT}
    kinds = results[TUNED_ON[0]]
    print_table({"Copy": kind} | {name: found[kind] for name, found in results.items()} for kind in kinds)


def measure_joined(data: Path, scratch: Path) -> None:
    def row(name: str) -> list[object]:
        families = families_of(photos_of(data / name))
        joined = np.bincount(families)[families] > 1
        return [name, len(families), joined.sum(), f"{joined.mean():.1%}"]

    print_rows(["Set", "Images", "In a family", "Share"], map(row, TUNED_ON + HELD_OUT))


def measure_cost(data: Path, scratch: Path) -> None:
    def row(name: str, files: list[ImageFile]) -> list[object]:
        search = partial(find_copies, *fingerprinted(files), Runner())
        return [name, len(files), f"{1000 * cpu_seconds(search) / len(files):.1f} ms"]

    photos = [photo for name in TUNED_ON + HELD_OUT for photo in photos_of(data / name)]
    birds = photos_of(data / "cub12")
    copies = copies_of(birds[:1] * 500, cycle([augmented]), scratch / "one photo")
    triples = copies_of(birds[:20] * 3, cycle([augmented]), scratch / "triples")
    row("Warming up", copies[:5])
    collections = {
        "cub12": birds,
        "A tenth of all sets": photos[::10],
        "All sets": photos,
        "Photos with three augmented copies each": birds[:20] + triples,
        "A few augmented copies of one photo": copies[:50],
        "Many augmented copies of one photo": copies,
    }
    print_rows(["Collection", "Images", "Search, an image"], (row(*entry) for entry in collections.items()))

    plan, pooled = Backbone.resolve(BackboneSettings()).plan, np.ones(384)
    views = [plan.render(read_image_bytes(bird.root, bird.path))[0] for bird in birds]
    seconds = cpu_seconds(lambda: [fingerprint(view, pooled[None, None], pooled) for view in views])
    print(f"\nA fingerprint takes {1000 * seconds / len(views):.1f} ms.")


if __name__ == "__main__":
    run_parts(__doc__, {"found": measure_found, "joined": measure_joined, "cost": measure_cost})
