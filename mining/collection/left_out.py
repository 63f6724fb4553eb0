"""Sentences for the user about the files of a source that were not read as its images or labels."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from mining.collection.files import (
    UNREAD_CONTAINER_SUFFIXES,
    UNREAD_PICTURE_SUFFIXES,
    VIDEO_SUFFIXES,
    is_archive_name,
    is_image_name,
    is_paperwork,
    printable,
    suffix,
)
from mining.collection.source import Source
from mining.io.names import some

_ANNOTATIONS = (".txt", ".json", ".xml", ".yaml", ".yml", ".names", ".labels", ".cache", ".meta", ".bin", "")


def left_out(source: Source, listed: set[str], used: frozenset[str] | None) -> Iterator[str]:
    """`listed` are the images' paths. Without `used`, any file of a kind that holds annotations counts as read."""
    files = {source.named} if source.named else set(source.files)
    if not source.named:  # The members of an archive that was opened stand for it.
        files.update(path for path in source.loose_files if not is_archive_name(path))
    groups: dict[str, list[str]] = defaultdict(list)
    for path in sorted(files - (used or set())):
        if printable(path) not in listed and (sentence := _sentence(source, path, used is None)):
            groups[sentence].append(printable(path))
    for sentence, paths in groups.items():
        kinds = some((ending or "no ending" for ending, _ in Counter(map(suffix, paths)).most_common()), 5)
        yield "Left out " + sentence.format(count=f"{len(paths):,}", example=some(paths, 3), kinds=kinds)


def _sentence(source: Source, path: str, annotations_were_read: bool) -> str | None:
    if not source.named and path in source.masks:
        return "{count} mask(s) or other annotation picture(s), which only evaluation uses: {example}."
    if is_image_name(path):
        return "{count} image file(s) that the annotations do not cover: {example}."
    if is_archive_name(path):
        return "{count} archive(s): {example}. To read one, give it as the source, or unpack the archive around it."
    if suffix(path) in VIDEO_SUFFIXES:
        return "{count} video(s): {example}. To mine one, save its frames as images."
    if suffix(path) in UNREAD_PICTURE_SUFFIXES:
        return "{count} picture(s) in unsupported formats: {example}. Convert them first."
    if suffix(path) in UNREAD_CONTAINER_SUFFIXES:
        return "{count} file(s) of a kind that is not opened: {example}. If they hold images, unpack them first."
    if is_paperwork(path) or (annotations_were_read and suffix(path) in _ANNOTATIONS):
        return None
    return "{count} other file(s) ({kinds}): {example}."
