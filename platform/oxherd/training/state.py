"""All that changes during a run. Two runs with equal states continue identically."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from oxherd.evaluation.metrics import Scores
from oxherd.model.folder import Model
from oxherd.training.ema import MovingAverage
from oxherd.training.events import Measured
from oxherd.training.job import Job
from oxherd.training.network import starting_network
from oxherd.training.optimizer import Optimizer
from oxherd.training.schedule import Schedule

FIRST_FP16_LOSS_SCALE = 128.0  # lower than usual, because it multiplies a sum over positives rather than their mean


@dataclass
class Progress:
    steps: int = 0
    train_seconds: float = 0.0
    best_fitness: float = -1.0
    evaluations_since_best: int = 0
    planned_steps: int | None = None  # these two are for a run by the clock
    clock_seconds: float = 0.0


class State:
    def __init__(self, job: Job, device: torch.device) -> None:
        optim = job.config.optim
        self.job = job
        self.progress = Progress()
        self.history: list[Measured] = []  # in checkpoints too, so that MLflow can be given whatever it missed
        self.network = starting_network(job.config, job.dataset.classes, job.pretrained)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = Optimizer(self.network, optim)
        self.average = MovingAverage(self.network) if optim.ema_decay else None
        # These three live on the device, so that a step can update them without the host reading anything.
        self.loss_scale = torch.tensor(FIRST_FP16_LOSS_SCALE, device=device)
        self.skipped_steps = torch.tensor(0, device=device)
        self.skipped_in_a_row = torch.tensor(0, device=device)

    @property
    def schedule(self) -> Schedule:
        return replace(self.job.schedule, planned_steps=self.progress.planned_steps)

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors: writing to them changes the state."""
        parts = {
            "network": self.network.state_dict(),
            "average": self.average.tensors if self.average else {},
            "optimizer": self.optimizer.tensors(self.network),
            "step": {name: getattr(self, name) for name in ("loss_scale", "skipped_steps", "skipped_in_a_row")},
        }
        return {f"{part}/{key}": tensor for part, tensors in parts.items() for key, tensor in tensors.items()}

    def model(self, scores: Scores | None = None) -> Model:
        """What is evaluated and given to users."""
        tensors = self.average.tensors if self.average else self.network.state_dict()
        info = self.job.model_info(self.progress.steps, scores.metrics if scores else {})
        if scores and scores.best_threshold is not None:
            info = info.model_copy(update={"score_threshold": scores.best_threshold})
        return Model(info, tensors)
