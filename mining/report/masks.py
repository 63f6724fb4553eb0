"""The pixels that an occurrence rests on, for methods that can trace them. This needs the backbone, and is slow."""

import json
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mining.catalog import Catalog
from mining.catalog.pictures import Pictures, Row
from mining.catalog.run_settings import stored_view_plan
from mining.collection import UnreadableImage
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.features.views import ViewPlan

if TYPE_CHECKING:
    from mining.miners.base import Differentiable
    from mining.miners.model import Model


def has_masks(pattern: Row) -> bool:
    return bool(json.loads(pattern["details"] or "{}").get("pixel_mask"))


def pixel_masks(
    catalog: Catalog, pictures: Pictures, wanted: Sequence[tuple[Row, Row]], runner: Runner
) -> dict[tuple[str, str], np.ndarray]:
    """For pairs of a pattern and an image, boolean pictures by their two ids, where they can be made."""
    masks: dict[tuple[str, str], np.ndarray] = {}
    for run in catalog.all_runs:
        if pairs := [pair for pair in wanted if pair[0]["run_id"] == run.run_id and has_masks(pair[0])]:
            from mining.catalog.models import load_model, load_network  # imports torch

            try:
                with runner.computing():
                    work = partial(_mask, load_model(run), load_network(run), stored_view_plan(run.row), pictures)
            except InputError as error:
                runner.progress.note(f"Drawing no gradient masks. {error}")
                continue
            found = runner.map("masks", work, pairs, "actors", "images")
            keys = [(pattern["pattern_id"], image["image_id"]) for pattern, image in pairs]
            masks |= {key: mask for key, mask in zip(keys, found, strict=True) if mask is not None}
    return masks


def _mask(
    model: "Model", network: "Differentiable", plan: ViewPlan, pictures: Pictures, pair: tuple[Row, Row]
) -> np.ndarray | None:
    from mining.miners.base import take

    pattern, image = pair
    try:
        pixels = plan.render(pictures.find(image)[1])[0]
    except UnreadableImage:
        return None
    return model.miner.pixel_mask(model.shared, take(model.detectors, pattern["detector"]), network, pixels)
