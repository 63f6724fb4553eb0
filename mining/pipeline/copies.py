"""The copies among a job's images: before fitting among those that miners may see, and after the scan among all."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mining.collection.copies import find_copies
from mining.execution.engine import Runner
from mining.features.embedder import Embedder, ImageFacts
from mining.pipeline.resuming import Checkpoints, Result
from mining.targets import Population


@dataclass(frozen=True)
class Copies:
    searched: Mapping[int, ImageFacts] = field(default_factory=dict)  # by row; each has a fingerprint
    pairs: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))  # [pairs, 2] rows
    differences: tuple[str, ...] = ()  # of each pair, in words

    def extended(
        self, population: Population, facts: Mapping[int, ImageFacts], embedder: Embedder, runner: Runner
    ) -> "Copies":
        """With the copies that involve these images too. The feature cache spares a second job the same search."""
        known = {row: fact for row, fact in facts.items() if fact.fingerprint} | dict(self.searched)
        if len(known) == len(self.searched):
            return self
        rows = np.array(sorted(known))
        ordered = [known[row] for row in rows.tolist()]
        files = [f._replace(content_hash=k.content_hash) for f, k in zip(population.files(rows), ordered, strict=True)]
        searched = np.isin(rows, list(self.searched))

        def search() -> Result:
            found = find_copies([fact.fingerprint or b"" for fact in ordered], files, runner, searched)
            pairs = np.column_stack([found["first"].to_numpy(), found["second"].to_numpy()])
            return {"pairs": pairs}, found["difference"].to_pylist()

        inputs = "copies", [fact.content_hash for fact in ordered], searched.tolist()
        cached = Checkpoints.in_cache(embedder.cache, embedder.features_key).also_from(*inputs)
        arrays, differences = cached.load_or_make(search)
        return Copies(known, np.concatenate([self.pairs, rows[arrays["pairs"]]]), (*self.differences, *differences))
