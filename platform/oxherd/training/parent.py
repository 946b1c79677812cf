"""The model that a run started from, without its weights."""

from pydantic import BaseModel

from oxherd.config.keys import Settings, without_secrets
from oxherd.model.folder import Model
from oxherd.model.trained_on import TrainedOn
from oxherd_models.sizes import SizeName


class Parent(BaseModel):
    reference: str  # as it was given, but with an alias replaced by its version
    sha256: str | None  # of the tensors; None if the run is from before that was recorded
    run_id: str | None = None
    size: SizeName
    image_size: int
    tile: int = 0
    trained_on: TrainedOn = TrainedOn()

    @classmethod
    def of(cls, model: Model, reference: str) -> "Parent":
        info = model.info
        return cls(
            reference=without_secrets(reference),
            sha256=model.sha256(),
            run_id=info.lineage.get("run_id"),
            size=info.size,
            image_size=info.image_size,
            tile=info.tile,
        )

    @classmethod
    def as_far_as_told(cls, settings: Settings) -> "Parent":
        """For a run in format 2 whose weights are gone."""
        reference = settings["weights"]
        return cls(
            reference=reference,
            sha256=None,
            size=settings["model"],
            image_size=settings["image_size"],
            trained_on=TrainedOn(is_complete=has_no_record(reference)),
        )

    def lineage(self) -> dict[str, str]:
        facts = {"parent": self.reference, "parent_sha256": self.sha256, "parent_run_id": self.run_id}
        return {key: value for key, value in facts.items() if value}


def has_no_record(weights: str) -> bool:
    """Random weights and Megvii's checkpoints come from no run of Oxherd's."""
    return weights in ("none", "coco") or weights.endswith(".pth")
