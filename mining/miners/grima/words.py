"""The visual vocabulary, and images as grids of its words."""

from dataclasses import dataclass

import numpy as np

from mining.features.maps import Images
from mining.features.tokens import TOKENS_A_CLUSTER, mean_token, spherical_kmeans, unit_tokens
from mining.miners.base import Arrays

_LEAST_TOKENS = 30_000


@dataclass(frozen=True)
class WordMaps:
    """Both are [images, rows, columns], or [rows, columns] for one image."""

    words: np.ndarray
    likeness: np.ndarray  # the cosine between each place and its word

    def __getitem__(self, images: Images) -> "WordMaps":
        return WordMaps(self.words[images], self.likeness[images])


def fit_vocabulary(places: np.ndarray, words: int, seed: int) -> Arrays:
    """k-means on a sample of [places, channels]."""
    random = np.random.default_rng(seed)
    sample = places[np.sort(random.permutation(len(places))[: max(_LEAST_TOKENS, TOKENS_A_CLUSTER * words)])]
    mean = mean_token(sample[None, None])
    centres = spherical_kmeans(unit_tokens(sample[None, None], mean)[0], words, random)
    return {"mean": mean, "words": centres.cpu().numpy()}


def nearest_words(maps: np.ndarray, vocabulary: Arrays) -> WordMaps:
    found = [quantise(vocabulary, image) for image in maps]
    return WordMaps(np.stack([each.words for each in found]), np.stack([each.likeness for each in found]))


def quantise(vocabulary: Arrays, image: np.ndarray) -> WordMaps:
    """Of one map, [rows, columns, channels]."""
    cosines = word_cosines(vocabulary, image)
    return WordMaps(cosines.argmax(axis=-1).astype(np.int16), cosines.max(axis=-1))


def word_cosines(vocabulary: Arrays, image: np.ndarray) -> np.ndarray:
    """[rows, columns, words]"""
    tokens = unit_tokens(image[None], vocabulary["mean"])[0]
    return (tokens.cpu().numpy() @ vocabulary["words"].T).reshape(*image.shape[:2], -1)
