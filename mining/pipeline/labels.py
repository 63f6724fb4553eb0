"""The doubtful labels among the images that a job has embedded."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.detection.finding import POOLED
from mining.execution.engine import single_threaded_maths
from mining.pipeline.scanning import Scan
from mining.targets import Population
from mining.validation.suspects import find_suspects


def doubtful_labels(population: Population, scanned: Scan, families: np.ndarray) -> pa.Table | None:
    """As `find_suspects` gives them, with `image` a row of the population."""
    pooled = scanned.facts[POOLED.name]
    is_labelled = population.images["annotated"].to_numpy() & ~population.is_reference
    if not len(rows := np.flatnonzero(is_labelled & pc.is_valid(pooled).to_numpy())):
        return None
    features = np.frombuffer(b"".join(pooled.take(rows).to_pylist()), np.float16).reshape(len(rows), -1)
    with single_threaded_maths():
        suspects = find_suspects(features, population.images.take(rows), families[rows])
    return None if suspects is None else suspects.set_column(0, "image", [rows[suspects["image"].to_numpy()]])
