"""The backbone of a job: checked once at the start, then loaded once in each process that needs it."""

import threading
from dataclasses import dataclass
from functools import lru_cache

from mining.errors import InputError
from mining.execution.importing import collector_paused
from mining.features.device import inference_dtype
from mining.features.maps import Extractor
from mining.io.digests import digest
from mining.settings import BackboneSettings

# Raise this when decoding or preprocessing changes what a cached feature would be.
_PREPROCESSING_VERSION = 1
SIFT = "sift"  # the one backbone without weights
_loading = threading.Lock()


@dataclass(frozen=True)
class Backbone:
    settings: BackboneSettings
    weights_digest: str

    @staticmethod
    def resolve(settings: BackboneSettings) -> "Backbone":
        """Download the weights if need be, and refuse a name, layer or file that cannot work."""
        from mining.features.weights import weights_digest, weights_file

        if settings.name.lower() == SIFT:
            if settings.layer or settings.weights:
                raise InputError("Dense SIFT has neither layers nor weights. Leave out --layer and --weights.")
            return Backbone(settings, SIFT)
        backbone = Backbone(settings, weights_digest(weights_file(settings)))
        backbone.extractor()
        return backbone

    @property
    def identity(self) -> str:
        """The same for the same features, wherever the weights file lies."""
        return digest(self.settings.model_dump(exclude={"weights"}), self.weights_digest, _PREPROCESSING_VERSION)

    @property
    def cache_key(self) -> str:
        return self.key_at(str(inference_dtype()))

    def key_at(self, precision: str) -> str:
        return digest(self.identity, precision)

    def extractor(self) -> Extractor:
        with _loading:
            return _load(self)


@lru_cache(maxsize=2)
def _load(backbone: Backbone) -> Extractor:
    if backbone.weights_digest == SIFT:
        from mining.features.sift import DenseSift

        return DenseSift()

    with collector_paused():
        from mining.features.network import Network, NetworkExtractor
        from mining.features.weights import weights_file

    return NetworkExtractor(Network(backbone.settings, weights_file(backbone.settings)))
