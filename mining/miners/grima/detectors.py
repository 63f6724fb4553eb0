"""Grid patterns as the pipeline's detectors: stored in arrays of one width, and scored where they occur."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mining.geometry.instances import Instances, suppressed
from mining.grids import Matcher, Patterns
from mining.grids.holes import hollowed
from mining.grids.matching import MAX_OCCURRENCES
from mining.grids.patterns import LABEL
from mining.miners.base import Arrays, Detections
from mining.miners.grima.words import WordMaps, word_cosines

_LEAST_SCORE = 1e-3  # 0 is for a pattern that does not occur


def as_detectors(patterns: Patterns, most_nodes: int) -> Arrays:
    nodes = np.diff(patterns.starts)
    steps = np.zeros((len(patterns), most_nodes, patterns.steps.shape[1]), np.int32)
    steps[np.arange(most_nodes) < nodes[:, None]] = patterns.steps
    return {"steps": steps, "nodes": nodes, "symmetry": patterns.symmetries}


def as_patterns(detectors: Arrays) -> Patterns:
    steps = detectors["steps"][_is_node(detectors)]
    return Patterns(steps, np.append(0, np.cumsum(detectors["nodes"])), detectors["symmetry"], induced=True)


class _Hits(NamedTuple):
    image: np.ndarray
    pattern: np.ndarray
    score: np.ndarray  # the mean likeness of the cells to their words
    rows: np.ndarray  # [hits, nodes]; a short pattern repeats its first cell
    columns: np.ndarray


def response_maps(detectors: Arrays, maps: WordMaps) -> np.ndarray:
    """[images, patterns, rows, columns]: the best score of the occurrences that cover each cell."""
    images, rows, columns = maps.words.shape
    response = np.zeros((images, len(detectors["nodes"]), rows, columns), np.float32)
    for hits in _find(detectors, maps):
        np.maximum.at(
            response, (hits.image[:, None], hits.pattern[:, None], hits.rows, hits.columns), hits.score[:, None]
        )
    return response


def best_occurrences(detectors: Arrays, maps: WordMaps) -> Detections:
    scores = np.zeros((len(maps.words), len(detectors["nodes"])), np.float32)
    boxes = np.zeros((*scores.shape, 4), np.float32)
    for hits in _find(detectors, maps):
        order = np.argsort(-hits.score, kind="stable")
        best = _boxed(
            hits, order[np.unique((hits.image * scores.shape[1] + hits.pattern)[order], return_index=True)[1]], maps
        )
        scores[best.image, best.pattern], boxes[best.image, best.pattern] = best.score, best.box
    return Detections(scores, boxes)


def all_occurrences(detectors: Arrays, maps: WordMaps) -> Instances:
    """Those that reach their pattern's threshold, without any that overlap a better one."""
    found = (_boxed(hits, hits.score >= detectors["threshold"][hits.pattern], maps) for hits in _find(detectors, maps))
    return Instances.joined([suppressed(instances) for instances in found])


def _boxed(hits: _Hits, chosen: np.ndarray, maps: WordMaps) -> Instances:
    _, rows, columns = maps.words.shape
    cells = np.stack([hits.columns[chosen], hits.rows[chosen]], axis=-1)
    boxes = np.hstack([cells.min(axis=1), cells.max(axis=1) + 1]) / [columns, rows, columns, rows]
    return Instances(hits.image[chosen], hits.pattern[chosen], hits.score[chosen].astype("f"), boxes.astype("f"))


def word_likeness(detectors: Arrays, vocabulary: Arrays, maps: np.ndarray) -> np.ndarray:
    """[images, patterns]: the mean over a pattern's nodes of the best cosine with their words, wherever that lies."""
    used, nodes = np.unique(detectors["steps"][..., LABEL], return_inverse=True)
    needed = vocabulary | {"words": vocabulary["words"][used]}
    best = np.stack([word_cosines(needed, image).max(axis=(0, 1)) for image in maps])
    return best[:, nodes].mean(axis=2, where=_is_node(detectors))


def _find(detectors: Arrays, maps: WordMaps) -> Iterator[_Hits]:
    """All occurrences, in batches of images that cannot hold too many."""
    patterns, is_node = as_patterns(detectors), _is_node(detectors)
    matcher = Matcher(patterns)
    batch = max(MAX_OCCURRENCES // (4 * maps.words[0].size * max(len(patterns), 1)), 1)
    for start in range(0, len(maps.words), batch):
        found = matcher.locate(hollowed(maps.words[start : start + batch]))
        cells = detectors["steps"][found.pattern, :, :2].transpose(2, 0, 1)
        for turn in range(1, 4):
            turning = found.rotation >= turn
            cells[:, turning] = cells[1, turning], -cells[0, turning]
        rows, columns = cells + (np.array([found.top, found.left]) - cells.min(axis=2))[..., None]
        image = start + found.grid
        score = maps.likeness[image[:, None], rows, columns].mean(axis=1, where=is_node[found.pattern])
        yield _Hits(image, found.pattern, np.maximum(score, _LEAST_SCORE), rows, columns)


def _is_node(detectors: Arrays) -> np.ndarray:
    return np.arange(detectors["steps"].shape[1]) < detectors["nodes"][:, None]
