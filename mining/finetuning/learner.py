"""All that learns: the network's last blocks, and the objective's patterns."""

from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from mining.execution.team import Team
from mining.features.device import best_device, inference_dtype
from mining.finetuning.batches import Batch, Batches
from mining.finetuning.layers import Tail, Trunk
from mining.finetuning.objective import Objective, Outcome
from mining.finetuning.queues import Entries
from mining.finetuning.softmax import places

_FIRST_IMAGES = 32  # of each category, to fill its queue
_IMAGES_FOR_THE_MEAN = 64
NETWORK_PREFIX = "tail.network.model."
SOFTMAX_PREFIX = "objective.softmax."


def mixed_precision() -> torch.autocast:
    """Where the hardware has it. The weights and the losses stay in float32."""
    return torch.autocast(best_device().type, inference_dtype(), enabled=inference_dtype() != torch.float32)


class Learner(nn.Module):
    def __init__(self, batches: Batches, frozen: bool = False) -> None:
        """If `frozen`, only the patterns learn."""
        super().__init__()
        self.recipe = batches.recipe
        self.tail = Tail(cast(Trunk, batches.trunk.backbone), batches.examples[0].view.side).to(best_device())
        if frozen:
            self.tail.requires_grad_(False)
        with torch.no_grad():
            images = np.random.default_rng(batches.seed).permutation(batches.training)[:_IMAGES_FOR_THE_MEAN]
            typical_places = self.places(batches.whole(images.tolist()))
        self.objective = Objective(batches.classes, typical_places, self.recipe).to(best_device())

    def forward(self, batch: Batch, seed: int) -> Outcome:
        return self.objective(self.places(batch), torch.tensor(batch.labels, device=best_device()), seed)

    def places(self, batch: Batch) -> torch.Tensor:
        with mixed_precision():
            maps, pooled = self.tail(torch.tensor(batch.inputs, device=best_device()))
        return places(maps, pooled, self.recipe.response_maps)

    @torch.no_grad()
    def fill_queues(self, batches: Batches, team: Team) -> None:
        own = []
        for category in range(team.rank, batches.classes, team.size):
            images = batches.members[category][:_FIRST_IMAGES]
            features = self.objective.first_features(self.places(batches.whole(images)))
            own.append(Entries(np.full(len(features), category), features))
        self.objective.queues.enqueue(chain.from_iterable(team.gather(own)))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {
                "params": [each for each in self.tail.parameters() if each.requires_grad],
                "lr": self.recipe.learning_rate,
            },
            {"params": [self.objective.softmax.patterns], "lr": self.recipe.pattern_learning_rate},
        ]

    def learnt(self, with_queues: bool = True) -> dict[str, torch.Tensor]:
        """A copy of the state, without the frozen weights."""
        frozen = {name for name, parameter in self.named_parameters() if not parameter.requires_grad}
        return {
            name: value.to("cpu", copy=True)
            for name, value in self.state_dict().items()
            if name not in frozen and (with_queues or not name.startswith("objective.queues."))
        }
