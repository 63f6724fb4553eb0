"""Masks and other pictures that annotate a photo, and the boxes that masks give."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mining.collection.decoding import UnreadableImage, decode
from mining.collection.files import stem, suffix, without_suffix, words
from mining.collection.listing import is_split_name
from mining.collection.pairing import ImagesByName, folders_of

_MASK = re.compile(
    r"masks?|gts?|groundtruths?|seg|segs|segm|segmaps?|segmentations?|labels?|annotations?|anns?|annos?|(?:train|val|test)?annot|trimaps?"
    r"|masken|mattes?|manual|semantic|instances?|panoptic|stuffthingmaps"
)
_OTHER_ANNOTATION = re.compile(
    r"depths?|disparity|normals|overlays?|heatmaps?|saliency|superpixels|fixations?|visuali[sz]ations?"
)
_FILLER = re.compile(r"\d+|st|nd|of|maps?|class|object|fine|coarse|colou?r|ids?|binary|pixel|png|train|val|test")
_PHOTO = re.compile(r"images?|imgs?|jpegimages|photos?|pictures?|frames?|input|rgb|sat|raw|originals?|data")
_IMAGES = re.compile(r"images?|imgs?|jpegimages|rgb|inputs?|x|originals?|raw|frames|scans|sources?", re.IGNORECASE)
_LAST_WORD = re.compile(r"[-_. ][A-Za-z]+(?=\.\w+$)")
_NEGATION = {"no", "non", "not", "with", "without"}
_SAMPLE_SIZE = 5
_FLAT_SHARE = 0.75
_MOST_LEVELS = 64

ReadFile = Callable[[str], bytes]


def find_masks(pictures: Sequence[str], read: ReadFile) -> dict[str, str | None]:
    """The pictures that annotate others, each with its photo or None.

    A name is not enough, since `mask` and `label` may be categories. Such pictures must also look like masks where the
    others do not, or pair up with photos and be filed as annotations are.
    """
    groups = _suspects(pictures)
    suspected = {path for group in groups.values() for path in group}
    photos = [path for path in pictures if path not in suspected]
    if not groups or not photos:
        return {}
    by_name = ImagesByName(photos, shared_name)
    masks: dict[str, str | None] = {}
    photos_are_flat = _look_like_masks(photos, read)
    for (marker, _), group in groups.items():
        pairs = {path: by_name.nearest(path) or by_name.nearest(_without_last_word(path)) for path in group}
        filed = sum(photo is not None and _is_filed_as_annotation(path, photo) for path, photo in pairs.items())
        may_be_masks = not photos_are_flat and (marker or 2 * sum(map(bool, pairs.values())) >= len(group))
        if (marker and 2 * filed >= len(group)) or (may_be_masks and _look_like_masks(group, read)):
            masks.update(pairs)
    return masks


def mask_boxes(path: str, read: ReadFile) -> Iterator[tuple[float, float, float, float]]:
    """The x, y, width and height of each connected region, as shares of the picture. None for a depth map or such."""
    from scipy import ndimage

    if any(map(_OTHER_ANNOTATION.fullmatch, [*words(stem(path)), *map(_marker, folders_of(path))])):
        return
    if (colours := _colours(path, read)) is None:
        return
    if suffix(path) in (".jpg", ".jpeg"):  # Compression leaves faint noise around each region.
        colours = (colours >> 8 & 255) > 127
    # Where there is no black, as in a trimap, the background is the commonest colour of the edge.
    edge, counts = np.unique([*colours[0], *colours[-1], *colours[:, 0], *colours[:, -1]], return_counts=True)
    background = 0 if colours.min() == 0 else edge[counts.argmax()]
    height, width = colours.shape
    for rows, columns in ndimage.find_objects(ndimage.label(colours != background, np.ones((3, 3)))[0]):
        x, y = columns.start / width, rows.start / height
        yield x, y, columns.stop / width - x, rows.stop / height - y


def _suspects(pictures: Sequence[str]) -> dict[tuple[str, str], list[str]]:
    """By the word that casts doubt on them, and their folder's name.

    Without such a word: 1.png beside 1.jpg, 1_lesion.png beside 1.png, and any folder beside `images`.
    Only their pixels can tell.
    """
    folders = {folder: folder.split("/") for folder in set(map(posixpath.dirname, pictures))}
    # Beside no_mask, the word mask names a category.
    named_categories = {
        word for names in folders.values() for name in names if _NEGATION & set(words(name)) for word in words(name)
    }
    wrappers = set.intersection(*map(set, folders.values())) if folders else set()
    marked = {
        folder: next(((marker, name) for name in names if name not in wrappers and (marker := _marker(name))), ("", ""))
        for folder, names in folders.items()
    }
    beside_images = _folders_beside_images(list(folders.values()))
    jpegs = {without_suffix(path) for path in pictures if path.lower().endswith((".jpg", ".jpeg"))}
    stems = set(map(without_suffix, pictures))
    may_be_marked = re.compile(f"{_MASK.pattern}|{_OTHER_ANNOTATION.pattern}", re.IGNORECASE).search
    groups = defaultdict(list)
    for path in pictures:
        folder, _, name = path.rpartition("/")
        marker, place = marked[folder]
        if not marker and may_be_marked(name):
            marker = next(filter(_is_marker, words(stem(name))), "")
        if marker and marker not in named_categories:
            groups[marker, place].append(path)
        elif name.lower().endswith(".png") and without_suffix(path) in jpegs:
            groups["", ""].append(path)
        elif (shorter := _without_last_word(path)) != path and without_suffix(shorter) in stems:
            groups["", words(stem(name))[-1]].append(path)
        elif beside_images.get(folder):
            groups["", beside_images[folder]].append(path)
    return groups


def _folders_beside_images(ways: list[list[str]]) -> dict[str, str]:
    """For each folder that is or lies in one beside a folder called `images` or so, the name of that one."""
    parents = {tuple(way[:depth]) for way in ways for depth, name in enumerate(way) if _IMAGES.fullmatch(name)}
    return {
        "/".join(way): name
        for way in ways
        for depth, name in enumerate(way)
        if tuple(way[:depth]) in parents and not any(map(_IMAGES.fullmatch, way[depth:]))
    }


def _without_last_word(path: str) -> str:
    return _LAST_WORD.sub("", path)


def _is_marker(word: str) -> bool:
    return bool(_MASK.fullmatch(word) or _OTHER_ANNOTATION.fullmatch(word))


def _marker(folder_name: str) -> str:
    """The word for annotations that a folder's name ends in: train_masks, but neither seg_train nor mask_worn."""
    if is_split_name(folder_name):
        return ""
    telling = [word for word in words(folder_name) if not _FILLER.fullmatch(word)]
    return next(filter(_is_marker, ("".join(telling[-2:]), "".join(telling[-1:]))), "")


def shared_name(path: str) -> str:
    """What a photo's name and its annotation's have in common: 007_mask_1, mask_007 and 007_image all give 007."""
    parts = words(re.sub("leftImg8bit$", "", stem(path)))
    end = next((index for index, word in enumerate(parts) if index and _is_marker(word)), None)
    return " ".join(word for word in parts[:end] if not (_is_marker(word) or _PHOTO.fullmatch(word)))


def _is_filed_as_annotation(path: str, photo: str) -> bool:
    """Beside its photo, in a tree that mirrors the photos' tree, or opposite a folder such as `images`."""
    opposite = [name for name in folders_of(photo) - folders_of(path) if not is_split_name(name)]
    return not opposite or any(_PHOTO.fullmatch(word) for name in opposite for word in words(name))


def _colours(path: str, read: ReadFile) -> np.ndarray | None:
    """int [height, width]: each pixel's colour as one number."""
    try:
        pixels = np.asarray(decode(read(path)).image, np.int32)
    except (OSError, UnreadableImage):
        return None
    return pixels[..., 0] << 16 | pixels[..., 1] << 8 | pixels[..., 2]


def _look_like_masks(paths: Sequence[str], read: ReadFile) -> bool:
    """Whether most of a sample consists of flat areas, in few colours unless compression has added some."""
    votes = []
    for path in paths[:: -(-len(paths) // _SAMPLE_SIZE)]:
        if (colours := _colours(path, read)) is not None:
            if suffix(path) in (".jpg", ".jpeg"):
                colours = colours & 0xE0E0E0
                votes.append(np.isin(colours, (0, 0xE0E0E0)).mean() > 0.95)
            else:
                flat = np.mean(colours == np.roll(colours, 1, axis=1)) > _FLAT_SHARE
                votes.append(flat and len(np.unique(colours[::3, ::3])) <= _MOST_LEVELS)
    return 2 * sum(votes) > len(votes)
