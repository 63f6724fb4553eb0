"""Small patches that stand out in each picture, and the pairs of pictures in which several of them agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch

from mining.audit.detail import BRIGHTNESS, Picture, band_of, evened, grey_of
from mining.features.onednn import dots
from mining.geometry.boxes import holds


class Plane(NamedTuple):
    """A grey version of a picture."""

    colour: np.ndarray
    zoom: float
    patches: int  # the most that are taken from it


_WARMTH = np.array([0.5, 0, -0.5], np.float32)  # red against blue, in which a camera's date stamp is alone
_PLANES = Plane(BRIGHTNESS, 1, 300), Plane(BRIGHTNESS, 0.5, 100), Plane(BRIGHTNESS, 0.25, 30), Plane(_WARMTH, 0.5, 60)
_SIDE, _SAMPLES = 16, 10  # of a patch: pixels of its plane, and samples of them
_OFFSETS = (np.indices((_SAMPLES, _SAMPLES), np.float32).reshape(2, -1) - (_SAMPLES - 1) / 2) * _SIDE / _SAMPLES
_BUCKET_SIZE = 300  # patches that are all compared with each other
_COMMONPLACE = 0.62  # a patch that is this like several of a few hundred others is a plain edge or dot
_SAME_SHIFT = 3  # pixels of a plane
_SAME_PLACE = 0.04  # of the picture's side
_MOST_VOTERS = 48


class Seed(NamedTuple):
    """A place in which two pictures agree."""

    patches: "Patches"
    pictures: tuple[int, int]
    box: np.ndarray  # in the first one's pixels
    shift: np.ndarray  # from there to the second one's
    weight: float


@dataclass(frozen=True)
class Patches:
    """Those of one plane, in the order of their pictures."""

    plane: Plane
    picture: np.ndarray
    place: np.ndarray  # [patches, 2]: x and y in the picture's pixels
    share: np.ndarray  # the same as shares of the picture
    look: np.ndarray  # [patches, samples], of unit length

    def seeds(self, count: int) -> list[Seed]:
        """The best groups of matching patches that two pictures have at one shift from each other."""
        first, second, weights = self._matches()
        shifts = self.place[second] - self.place[first]
        steps = np.rint(shifts * self.plane.zoom / (2 * _SAME_SHIFT)).astype(np.int64)
        keys = np.column_stack([self.picture[first], self.picture[second], steps])
        groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        totals, reach, seeds = np.bincount(groups, weights), _SIDE / 2 / self.plane.zoom, []
        for group in np.argsort(-totals, kind="stable")[:count]:
            these = np.flatnonzero(groups == group)
            places, best = self.place[first[these]], these[weights[these].argmax()]
            box = np.concatenate([places.min(axis=0) - reach, places.max(axis=0) + reach])
            seeds.append(Seed(self, tuple(keys[best, :2].tolist()), box, shifts[best], float(totals[group])))
        return seeds

    def likely_shifts(self, picture: int, box: np.ndarray, count: int) -> dict[int, np.ndarray]:
        """The pictures whose patches best agree with those in this box, each with the shift that leads there."""
        voters = np.flatnonzero((self.picture == picture) & holds(box, self.place))[:_MOST_VOTERS]
        if not len(voters):
            return {}
        cosines, starts = self.look[voters] @ self.look.T, np.flatnonzero(np.diff(self.picture, prepend=-1))
        parts = zip(starts, np.split(cosines, starts[1:], axis=1), strict=True)
        best = np.stack([start + part.argmax(axis=1) for start, part in parts])  # [pictures, voters]
        shifts = self.place[best] - self.place[voters]
        # Shifts differ more between far voters, since the mark may be larger or smaller.
        apart = abs(self.place[voters, None] - self.place[voters]).max(axis=2)
        x, y = (abs(along[:, :, None] - along[:, None]) for along in np.moveaxis(shifts, 2, 0))
        agree = np.maximum(x, y) <= _SAME_SHIFT / self.plane.zoom + 0.2 * apart
        votes = (agree * cosines[np.arange(len(voters)), best][:, None] ** 4).sum(axis=2)
        return {
            int(self.picture[starts[other]]): np.median(shifts[other, agree[other, votes[other].argmax()]], axis=0)
            for other in np.argsort(-votes.max(axis=1), kind="stable")[:count]
        }

    def _matches(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of patches of different pictures, and how much more alike they are than such patches usually are.

        A patch is compared with those that look like it, and with those in the same part of their picture.
        """
        looks = torch.from_numpy(self.look)
        usual = dots(looks, looks[:: len(looks) // 256 + 1]).topk(3).values[:, 1:].mean(dim=1).numpy()
        rare = np.flatnonzero(usual < _COMMONPLACE)
        if len(rare) < 2:
            return np.zeros(0, int), np.zeros(0, int), np.zeros(0)
        centres = looks[rare[:: _BUCKET_SIZE // 2]]
        by_look = dots(looks[rare], centres).topk(min(2, len(centres))).indices.numpy()
        side = round((len(rare) / _BUCKET_SIZE) ** 0.5) + 1
        by_place = len(centres) + (self.share[rare] * side).astype(int) @ [1, side]
        buckets = np.column_stack([by_look, by_place])
        members = rare[np.argsort(buckets.ravel(), kind="stable") // buckets.shape[1]]
        pairs = [
            self._nearest(each) for each in np.split(members, np.cumsum(np.bincount(buckets.ravel()))) if len(each)
        ]
        first, second = np.divmod(np.unique(np.concatenate(pairs) @ [len(looks), 1]), len(looks))
        cosines = np.einsum("ij,ij->i", self.look[first], self.look[second])
        weights = np.log((1.05 - np.maximum((usual[first] + usual[second]) / 2, 0.45)) / (1.05 - cosines))
        weights *= np.where(abs(self.share[first] - self.share[second]).max(axis=1) < _SAME_PLACE, 2, 1)
        return first[weights > 0], second[weights > 0], weights[weights > 0]

    def _nearest(self, bucket: np.ndarray) -> np.ndarray:
        """[pairs, 2]: each patch, and the most alike among those of later pictures."""
        looks, pictures = torch.from_numpy(self.look[bucket]), self.picture[bucket]
        cosines = dots(looks, looks).numpy()
        cosines *= pictures > pictures[:, None]
        best = cosines.argmax(axis=1)
        return np.column_stack([bucket, bucket[best]])[pictures[best] > pictures]


def patches_of(pictures: Sequence[Picture]) -> list[Patches]:
    """One entry for each plane that has some."""
    planes, sizes = [], np.array([picture.size for picture in pictures])
    for plane, found in zip(_PLANES, zip(*map(_patches_by_plane, pictures), strict=True), strict=True):
        owners = np.repeat(np.arange(len(pictures)), [len(places) for places, _ in found])
        places, looks = map(np.concatenate, zip(*found, strict=True))
        if len(owners) > 2:
            planes.append(Patches(plane, owners, places, places / sizes[owners], looks))
    return planes


def _patches_by_plane(picture: Picture) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    pyramid = {1.0: picture.pixels}
    for colour, zoom, count in _PLANES:
        if zoom not in pyramid:
            pyramid[zoom] = cv2.pyrDown(pyramid[2 * zoom])
        band = band_of(grey_of(pyramid[zoom], colour))
        x, y = _salient_corners(band, count)
        looks: np.ndarray = np.zeros((0, _SAMPLES**2), np.float32)
        if len(x):
            columns, rows = (np.add.outer(at.astype("f"), by) for at, by in zip((x, y), _OFFSETS, strict=True))
            looks = cv2.remap(evened(band), columns, rows, cv2.INTER_LINEAR)
        yield np.column_stack([x, y]) / zoom + 0.5, looks / (np.linalg.norm(looks, axis=1, keepdims=True) + 1e-6)


def _salient_corners(band: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Their columns and rows. Strength counts against the surroundings, or grass would outrank faint letters."""
    corners = cv2.sqrt(np.maximum(cv2.cornerMinEigenVal(band, 5), 0))
    salience = corners / (cv2.blur(corners, (3 * _SIDE + 1,) * 2) + 0.5)
    salience[:3] = salience[-3:] = salience[:, :3] = salience[:, -3:] = 0
    peaks = np.flatnonzero((salience == cv2.dilate(salience, np.ones((7, 7), np.uint8))) & (salience > 0.3))
    rows, columns = np.unravel_index(peaks[np.argsort(-salience.ravel()[peaks], kind="stable")[:count]], band.shape)
    return columns, rows
