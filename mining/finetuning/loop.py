"""The training loop, the same in one process and on each worker of a team."""

import io
import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from mining.errors import InputError
from mining.execution.team import Team
from mining.features.device import best_device, inference_dtype
from mining.finetuning.batches import Batch, Batches
from mining.finetuning.learner import Learner
from mining.finetuning.softmax import cross_entropy
from mining.io.digests import seed_for

_FEWEST_STEPS_BETWEEN_REFITS = 200
_LARGEST_GRADIENT = 5.0

Checkpoint = dict[str, Any]


@dataclass(frozen=True)
class Training:
    """A job for a team. Its checkpoints also go to the feature cache, so the same job again goes on from there."""

    batches: Batches
    key: str  # in the feature cache
    start: bytes | None
    frozen: bool = False  # only the patterns learn

    def __call__(self, team: Team) -> None:
        try:
            self._train(team)
        except torch.OutOfMemoryError:
            raise InputError(
                "The GPU has too little free memory to fine-tune. Lower `finetune.batch_size` or `finetune.blocks`."
            ) from None

    def _train(self, team: Team) -> None:
        images = f"{len(self.batches.training):,} images, and {len(self.batches.validation):,} to validate"
        if not self.frozen:
            team.note(f"fine-tune: {images}, on {team.size} worker{'s' * (team.size > 1)}")
        loop = _Loop(self.batches, team, self.frozen)
        if saved := team.restore() or self.start:
            loop.restore(read_checkpoint(saved))
        else:
            loop.learner.fill_queues(self.batches, team)
        for _ in loop.epochs():
            checkpoint = _written(loop.checkpoint()) if team.rank == 0 else None
            if checkpoint:
                self.batches.trunk.cache.put(self.key, {"checkpoint": np.frombuffer(checkpoint, np.uint8)})
            team.save(checkpoint)


def read_checkpoint(data: bytes) -> Checkpoint:
    """It has the "history", the "best" state so far and, unless training is over, what is needed to "resume"."""
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _written(checkpoint: Checkpoint) -> bytes:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    return buffer.getvalue()


class _Loop:
    def __init__(self, batches: Batches, team: Team, frozen: bool) -> None:
        self.batches, self.recipe, self.team = batches, batches.recipe, team
        self.title = "frozen weights" if frozen else "fine-tune"
        self.learner = Learner(batches, frozen)
        self.optimiser = torch.optim.Adam(self.learner.parameter_groups(), fused=True)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimiser, self.recipe.halve_every, 0.5)
        self.scaler = torch.amp.GradScaler(best_device().type, enabled=inference_dtype() == torch.float16)
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, torch.Tensor] = {}

    @property
    def over(self) -> bool:
        last_gain = max((row["epoch"] for row in self.history if row["best_so_far"]), default=0)
        return len(self.history) >= min(self.recipe.epochs, last_gain + self.recipe.patience)

    def epochs(self) -> Iterator[None]:
        """Pauses after each."""
        if self.over:
            return
        model = self.team.synchronised(self.learner)
        remaining = range(len(self.history) + 1, self.recipe.epochs + 1)
        with closing(self.team.feed(partial(self.batches.epoch, self.team.rank, self.team.size), remaining)) as feed:
            while not self.over:
                epoch = len(self.history) + 1
                loss = self._train(model, epoch, feed)
                self._record(epoch, loss, *self._validate(feed))
                yield

    def checkpoint(self) -> Checkpoint:
        parts = {name: part.state_dict() for name, part in self._parts.items()} | {"learner": self.learner.learnt()}
        return {"history": self.history, "best": self.best, "resume": None if self.over else parts}

    def restore(self, checkpoint: Checkpoint) -> None:
        self.history, self.best = checkpoint["history"], checkpoint["best"]
        if parts := checkpoint["resume"]:
            self.learner.load_state_dict(parts["learner"], strict=False)
            for name, part in self._parts.items():
                part.load_state_dict(parts[name])
            self.team.note(f"{self.title}: resuming after epoch {len(self.history)}")

    @property
    def _parts(self) -> dict[str, Any]:
        return {"optimiser": self.optimiser, "schedule": self.schedule, "scaler": self.scaler}

    def _train(self, model: torch.nn.Module, epoch: int, feed: Iterator[Batch]) -> float:
        steps, objective, total = len(self.batches.steps(epoch)), self.learner.objective, 0.0
        self.learner.tail.use_batch_statistics(self.recipe.batch_statistics)
        turnover = self.batches.classes * self.recipe.queue // self.recipe.batch_size  # steps that renew the queues
        for step, batch in enumerate(islice(feed, steps)):
            seed = seed_for(self.batches.seed, epoch, step)
            if step % max(turnover, _FEWEST_STEPS_BETWEEN_REFITS) == 0:
                objective.refit(seed, self.team)
            loss, anchors = model(batch, seed)
            reports = self.team.gather((loss.item(), anchors))
            total += sum(part for part, _ in reports)
            if not math.isfinite(total):
                raise InputError("Fine-tuning diverged: its loss is not a number. Lower `finetune.learning_rate`.")
            objective.queues.enqueue(entries for _, entries in reports)
            self._descend(loss * self.team.size / self.recipe.batch_size)
        self.schedule.step()
        return total / (steps * self.recipe.batch_size)

    def _descend(self, loss: torch.Tensor) -> None:
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimiser)
        torch.nn.utils.clip_grad_norm_(self.learner.parameters(), _LARGEST_GRADIENT)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()

    @torch.no_grad()
    def _validate(self, feed: Iterator[Batch]) -> tuple[float | None, float | None]:
        """The cross-entropy, and how often the best category is one of the image's own."""
        self.learner.tail.use_batch_statistics(False)
        sums = np.zeros(2)
        for batch in islice(feed, len(self.batches.checks(self.team.rank, self.team.size))):
            scores = self.learner.objective.softmax(self.learner.places(batch))[0].cpu()
            labels = torch.tensor(batch.labels)
            sums += cross_entropy(scores, labels).sum().item(), labels.gather(1, scores.argmax(1, True)).sum().item()
        if not self.batches.validation:
            return None, None
        loss, accuracy = (np.sum(self.team.gather(sums), axis=0) / len(self.batches.validation)).tolist()
        return loss, accuracy

    def _record(self, epoch: int, loss: float, validation_loss: float | None, accuracy: float | None) -> None:
        best = validation_loss is None or all(validation_loss < row["validation_loss"] for row in self.history)
        if best:
            self.best = self.learner.learnt(with_queues=False)
        patterns = self.learner.objective.softmax.active.sum(dim=1).float().mean().item()
        figures = {"loss": loss, "validation_loss": validation_loss, "validation_accuracy": accuracy}
        self.history.append({"epoch": epoch, **figures, "patterns_a_category": patterns, "best_so_far": best})
        checked = "" if accuracy is None else f", validation loss {validation_loss:.3f}, accuracy {accuracy:.1%}"
        self.team.note(f"{self.title}: epoch {epoch} of at most {self.recipe.epochs}, loss {loss:.3f}{checked}")
