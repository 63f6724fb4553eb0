"""The pixels that an occurrence rests on, for methods that can trace them. This needs the backbone, and is slow."""

import json
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mining.catalog import Catalog
from mining.catalog.pictures import Pictures, Row
from mining.collection import UnreadableImage
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.execution.progress import Progress
from mining.settings import BackboneSettings

if TYPE_CHECKING:
    from mining.features.network import Network
    from mining.miners.model import Model


def has_masks(pattern: Row) -> bool:
    return bool(json.loads(pattern["details"] or "{}").get("pixel_mask"))


def pixel_masks(
    catalog: Catalog, pictures: Pictures, wanted: Sequence[tuple[Row, Row]], progress: Progress
) -> dict[tuple[str, str], np.ndarray]:
    """For pairs of a pattern and an image, boolean squares by their two ids. Those that cannot be made are left out."""
    masks: dict[tuple[str, str], np.ndarray] = {}
    for run in catalog.all_runs:
        if pairs := [pair for pair in wanted if pair[0]["run_id"] == run.run_id and has_masks(pair[0])]:
            from mining.catalog.models import load_model, load_network  # imports torch

            try:
                work = partial(_mask, load_model(run), load_network(run), run.settings.backbone, pictures)
            except InputError as error:
                progress.note(f"Drawing no gradient masks. {error}")
                continue
            found = Runner(None, progress).map("masks", work, pairs, "tasks", "images")
            keys = [(pattern["pattern_id"], image["image_id"]) for pattern, image in pairs]
            masks |= {key: mask for key, mask in zip(keys, found, strict=True) if mask is not None}
    return masks


def _mask(
    model: "Model", network: "Network", backbone: BackboneSettings, pictures: Pictures, pair: tuple[Row, Row]
) -> np.ndarray | None:
    from mining.features.embedder import View, render
    from mining.miners.base import take

    pattern, image = pair
    try:
        pixels = render(pictures.find(image)[1], View(), backbone)[0]
    except UnreadableImage:
        return None
    return model.miner.pixel_mask(model.shared, take(model.detectors, pattern["detector"]), network, pixels)
