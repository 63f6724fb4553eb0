"""The backbone of a job: checked once at the start, then loaded once in each process that needs it."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from mining.errors import InputError
from mining.execution.importing import collector_paused
from mining.features.device import once_per_device
from mining.features.maps import Extractor
from mining.features.views import ViewPlan
from mining.io.digests import digest
from mining.settings import BackboneSettings

# Raise this when decoding, preprocessing or fingerprints change what a cache entry would hold.
_PREPROCESSING_VERSION = 2
SIFT = "sift"  # the one backbone without weights
_USUAL_CHANNELS = 384
_loading = threading.Lock()


@dataclass(frozen=True)
class Backbone:
    settings: BackboneSettings
    weights_digest: str
    plan: ViewPlan
    tokens: int  # about how many an image has; one of many channels counts as several

    @staticmethod
    def resolve(
        settings: BackboneSettings, plan: ViewPlan | None = None, known_digest: str | None = None
    ) -> "Backbone":
        """Download the weights if need be, and refuse a name, layer or file that cannot work.

        Without a `plan`, images keep their aspect ratio if the model allows it. Weights that lack the
        `known_digest` of a stored run are refused before they are loaded.
        """
        from mining.features.weights import weights_digest, weights_file

        is_sift = settings.name.lower() == SIFT
        if is_sift and (settings.layer or settings.weights):
            raise InputError("Dense SIFT has neither layers nor weights. Leave out --layer and --weights.")
        weights = SIFT if is_sift else weights_digest(weights_file(settings))
        if known_digest not in (None, weights):
            raise InputError(f"The weights of {settings.name} are not those that the run was mined with.")
        stride, channels, cell = _extractor(settings, weights).layout
        plan = plan or ViewPlan(image_size=settings.image_size, cell=cell, tiles=settings.tiles)
        cells = (plan.image_size * plan.tiles / stride) ** 2
        return Backbone(settings, weights, plan, math.ceil(cells * max(channels / _USUAL_CHANNELS, 1)))

    @property
    def identity(self) -> str:
        """The same for the same features, wherever the weights file lies."""
        model = self.settings.model_dump(exclude={"weights"})
        return digest(model, self.weights_digest, self.plan.model_dump(), _PREPROCESSING_VERSION)

    def key_at(self, precision: str) -> str:
        return digest(self.identity, precision)

    def extractor(self) -> Extractor:
        return _extractor(self.settings, self.weights_digest)


def _extractor(settings: BackboneSettings, weights_digest: str) -> Extractor:
    with _loading:
        on_device = _load(settings, weights_digest)
    return on_device()


@lru_cache(maxsize=2)
def _load(settings: BackboneSettings, weights_digest: str) -> Callable[[], Extractor]:
    if weights_digest == SIFT:
        from mining.features.sift import DenseSift

        return DenseSift

    with collector_paused():
        from mining.features.extractor import NetworkExtractor
        from mining.features.network import Network
        from mining.features.weights import weights_file

    return once_per_device(lambda: NetworkExtractor(lambda: Network(settings, weights_file(settings))))
