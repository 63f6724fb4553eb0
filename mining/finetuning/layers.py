"""A network cut in two: a frozen trunk, whose output is cached like any features, and the last blocks, which learn."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import nn

from mining.errors import InputError
from mining.features.backbone import Backbone
from mining.features.device import once_per_device
from mining.features.extractor import NetworkExtractor
from mining.features.maps import Extractor
from mining.features.network import Network
from mining.features.views import ViewPlan
from mining.features.weights import weights_file
from mining.io.digests import digest
from mining.settings import BackboneSettings

_loading = threading.Lock()


@dataclass(frozen=True)
class Trunk(Backbone):
    """A backbone whose "maps" are the input of its last `blocks` blocks, in whatever shape that has."""

    blocks: int
    tuned_plan: ViewPlan  # for the backbone that comes of it; a batch for training is of squares

    @property
    def identity(self) -> str:
        return digest(super().identity, "trunk", self.blocks)

    def extractor(self) -> Extractor:
        with _loading:
            on_device = _load(self)
        return on_device()


class Tail(nn.Module):
    """From the trunk's output to the network's feature maps and pooled vectors.

    Each architecture joins its blocks in its own way. So the whole network runs, on one blank image, and the batch
    takes that image's place at the cut.
    """

    blank: torch.Tensor

    def __init__(self, trunk: Trunk, side: int | None = None) -> None:
        super().__init__()
        self.network = Network(trunk.settings, weights_file(trunk.settings))
        self.register_buffer("blank", _blank(side or trunk.settings.image_size), persistent=False)
        self._cut = _last_blocks(self.network, trunk.settings, trunk.blocks)[0]
        self._freeze_trunk(trunk.settings.name)
        self.network.model.to(memory_format=torch.channels_last)

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if inputs.dim() == 4:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        with self._cut.register_forward_pre_hook(lambda _, given: (inputs.float(), *given[1:])):
            return self.network(self.blank)

    def use_batch_statistics(self, use: bool) -> None:
        """In the batch normalisation of the blocks that learn. Dropout and the like always stay off."""
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d) and layer.weight.requires_grad:
                layer.train(use)

    def _freeze_trunk(self, name: str) -> None:
        """Whatever a gradient cannot reach from the cut. The same pass shows whether the cut is a clean one."""
        pixels = torch.rand((2, *self.blank.shape[1:]), generator=torch.Generator().manual_seed(0)) * 255
        with torch.no_grad():
            expected, inputs = self.network(pixels)[0], _input_of(self._cut, self.network, pixels)
        try:
            maps = self(inputs)[0]
            torch.testing.assert_close(maps, expected, rtol=0, atol=1e-2 * float(expected.abs().max()))
        except (AssertionError, RuntimeError):
            raise InputError(f"{name} cannot be fine-tuned from that block. Try another `finetune.blocks`.") from None
        maps.sum().backward()
        for parameter in self.network.parameters():
            parameter.requires_grad_(parameter.grad is not None)
        self.network.zero_grad()


class _CutReached(Exception):
    """Carries a block's input past the rest of the network."""


def _stop(_block: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    raise _CutReached(inputs[0])


def _input_of(block: nn.Module, network: Network, pixels: torch.Tensor) -> torch.Tensor:
    with block.register_forward_pre_hook(_stop):
        return _until_cut(network, pixels)


def _until_cut(network: Network, pixels: torch.Tensor) -> torch.Tensor:
    try:
        network(pixels)
    except _CutReached as reached:
        return reached.args[0]
    raise AssertionError("the cut is a block that the network runs")


class _TrunkNetwork(nn.Module):
    def __init__(self, trunk: Trunk) -> None:
        super().__init__()
        self.network = Network(trunk.settings, weights_file(trunk.settings))
        self.model, self.layout = self.network.model, self.network.layout
        _last_blocks(self.network, trunk.settings, trunk.blocks)[0].register_forward_pre_hook(_stop)

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return _until_cut(self.network, pixels), pixels.new_zeros(len(pixels), 1)


@lru_cache(maxsize=1)
def _load(trunk: Trunk) -> Callable[[], Extractor]:
    return once_per_device(lambda: NetworkExtractor(lambda: _TrunkNetwork(trunk)))  # type: ignore[arg-type,return-value]


def _blank(side: int) -> torch.Tensor:
    return torch.zeros(1, side, side, 3)


def _last_blocks(network: Network, settings: BackboneSettings, count: int) -> list[nn.Module]:
    """Of those that run before the layer that is read."""
    order: list[nn.Module] = []
    hooks = [block.register_forward_pre_hook(lambda block, _: order.append(block)) for block in _blocks(network.model)]
    with torch.no_grad():
        network(_blank(settings.image_size))
    for hook in hooks:
        hook.remove()
    if count > len(order):
        raise InputError(f"{settings.name} has {len(order)} blocks to fine-tune, and `finetune.blocks` is {count}.")
    return order[-count:]


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists of layers, such as layer4.1, blocks.11 or features.28."""
    listed = isinstance(module, nn.Sequential | nn.ModuleList)
    for child in module.children():
        if listed and any(weights.dim() > 1 for weights in child.parameters()):
            yield child
        else:
            yield from _blocks(child)
