"""The weights that a run starts from. They are known by their content, and a path or an alias is how they are found."""

from oxherd.api.load import pinned, read_model
from oxherd.config.schema import Config
from oxherd.errors import OxherdError
from oxherd.model.download import fetch_coco_weights
from oxherd.model.folder import Model
from oxherd.model.megvii import read_megvii_checkpoint
from oxherd.training.checkpoint import read_checkpoint
from oxherd.training.ending import ending_of_run
from oxherd.training.parent import Parent
from oxherd.training.run_record import RunRecord


def open_parent(
    config: Config, record: RunRecord | None = None, folder: str = ""
) -> tuple[Parent | None, Model | None]:
    """With the record and folder of a run that is being continued, which needs no weights once it has a checkpoint."""
    if config.weights == "none":
        return None, None
    as_before = record if record and record.settings.get("weights") == config.weights else None
    known = as_before.parent if as_before else None
    try:
        reference = known.reference if known else pinned(config.weights, config.storage)
        model = _read(reference, config)
    except OxherdError:
        if as_before and (ending_of_run(folder, as_before) or read_checkpoint(folder)[0]):
            return known or Parent.as_far_as_told(as_before.settings), None
        raise
    if "model" in config.model_fields_set and config.model != model.info.size:
        raise OxherdError(f"model is {config.model}, but {reference} is YOLOX-{model.info.size}. Leave --model out.")
    return Parent.of(model, reference), model


def _read(reference: str, config: Config) -> Model:
    if reference == "coco":
        return read_megvii_checkpoint(fetch_coco_weights(config.model, config.weights_mirror))
    return read_model(reference, config.storage)
