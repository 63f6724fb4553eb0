"""A run's source as it is now, wherever it lies, with the ids and the splits that the catalog has for its images."""

import contextlib
import posixpath
from collections import Counter
from dataclasses import replace

import pyarrow as pa

from mining.catalog import Catalog
from mining.catalog.layout import StoredRun
from mining.catalog.pictures import MOVED_HINT, Pictures
from mining.catalog.trust import check_may_open
from mining.collection import Collection, SourceOptions, UnreadableImage, read_collection
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.io.storage import Location, absolute
from mining.pipeline.asking import selected, stratified
from mining.settings import parse_options
from mining.targets import Population, rows_by_category

_WITNESSES = """
    FROM all_images WHERE run_id = ? AND is_reference = ? AND status = 'ok' ORDER BY image_id LIMIT 32
"""
# Ids come from where the source was mined. The detectors have seen no new image, so all of those can be held out.
_AS_STORED = """
    SELECT l.* REPLACE (
        coalesce(s.image_id, md5(nfc_normalize($source) || chr(10) || path)[:16]) AS image_id,
        if($own_split, l.split, coalesce(s.split, 'held_out')) AS split
    )
    FROM listed l LEFT JOIN (FROM all_images WHERE run_id = $run AND is_reference = $is_reference) s USING (path)
    ORDER BY path
"""


class Sources:
    """Lists each source once, however many runs have mined it. `images` is where the user says that they are now."""

    def __init__(self, catalog: Catalog, images: Location | None, runner: Runner) -> None:
        self._catalog, self._pictures, self._runner = catalog, Pictures(catalog, images), runner
        self._given = None if images is None else absolute(images)
        self._listed: dict[tuple[str, str], Collection] = {}
        self.notes: list[str] = []

    def population(self, run: StoredRun) -> Population:
        """Its `categories` are those of the run that the source still has. Found groups are not among them yet."""
        row, asked = run.row, run.settings.question
        if asked.predictions is not None:
            raise InputError(
                "It explains a model's errors, and its patterns were chosen and tested on those very errors. "
                "For new images or predictions, run `mine --predictions` again, which embeds only what is new."
            )
        options = parse_options(SourceOptions, run.settings.source, "source")
        collection = self._collection(run, False, options)
        other = self._collection(run, True, SourceOptions()) if row["reference_root"] else None
        present = rows_by_category(collection.images)
        categories = [name for name in row["categories"] if name in present]
        if asked.groups and present:
            raise InputError(f"{collection.source} had no labels when it was mined, and has some now. Mine it again.")
        if row["categories"] and not categories and not asked.groups:
            raise InputError(f"{collection.source} has none of the categories that were mined. Mine it again.")
        if row["reference"] is not None and other is None and row["reference"] not in present:
            raise InputError(f"{collection.source} has lost {row['reference']!r}, which was mined against. Mine again.")
        population = Population(collection, row["reference"], other, categories)
        return population if asked.within is None else stratified(population, asked.within, self._runner)

    def _collection(self, run: StoredRun, is_reference: bool, options: SourceOptions) -> Collection:
        source, root = (run.row[name] for name in (("source", "root"), ("reference", "reference_root"))[is_reference])
        now = self._root_now(run, is_reference) or root
        location = now + source.removeprefix(root) if source.startswith(root) else source
        if (key := (location, repr(options))) not in self._listed:
            self._listed[key] = self._read(location, options, bool(run.row["categories"]) and not is_reference)
            self.notes += [f"{source} is now at {location}."] * (location != source) + [*self._listed[key].notes]
        listed = self._listed[key]
        if (condition := run.settings.question.where) is not None and not is_reference:
            listed = selected(listed, condition, self._runner)
        asked = {"source": source, "own_split": listed.own_split, "run": run.run_id, "is_reference": is_reference}
        images = self._catalog.query(_AS_STORED, asked, {"listed": listed.images})
        return replace(listed, images=images.cast(listed.images.schema))

    def _root_now(self, run: StoredRun, is_reference: bool) -> str | None:
        """Where most of a few of its images are found. One that was deleted may linger in a copy of the source."""
        roots = Counter[str]()
        for image in self._catalog.query(_WITNESSES, [run.run_id, is_reference]).to_pylist():
            with contextlib.suppress(UnreadableImage):
                roots[self._pictures.find(image)[0]] += 1
        return max(roots, key=roots.__getitem__, default=None)

    def _read(self, location: str, options: SourceOptions, need_labels: bool) -> Collection:
        check_may_open(self._catalog.location, location, "--images", self._given)
        try:
            collection = read_collection(location, options, need_labels=need_labels)
        except InputError as error:
            if absolute(location).exists():
                raise
            raise InputError(f"The source {location} is gone. {MOVED_HINT}") from error
        for folder in _remote_folders(collection.images):
            check_may_open(self._catalog.location, folder, "--images", self._given)
        return collection


def _remote_folders(images: pa.Table) -> set[str]:
    """Of the paths that a table gives as URIs. Web addresses are never fetched."""
    paths = (path for path in images["path"].to_pylist() if "://" in path and not path.startswith("http"))
    return set(map(posixpath.dirname, paths))
