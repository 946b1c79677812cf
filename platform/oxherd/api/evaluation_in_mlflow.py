"""An evaluation's report and scores go to the run that made the model. The scores stand without that."""

import os

from oxherd.api.load import is_export
from oxherd.config.command_options import EvaluateOptions, ModelOptions
from oxherd.config.group import title_of
from oxherd.config.keys import without_secrets
from oxherd.data.dataset import Dataset
from oxherd.errors import OxherdError
from oxherd.evaluation.metrics import Scores
from oxherd.model.folder import ModelInfo
from oxherd.storage.folders import Storage
from oxherd.terminal.console import warn
from oxherd.training.earlier_data import as_run_had_it

CHANGE_THE_SCORES = {"score_threshold", *ModelOptions.model_fields} - {"storage"}


def add_to_run(
    run_id: str,
    files: dict[str, bytes],
    reference: str,
    info: ModelInfo,
    dataset: Dataset,
    options: EvaluateOptions,
    scores: Scores,
) -> None:
    storage = Storage.at(options.storage)
    if not os.environ.get("MLFLOW_TRACKING_URI") and not storage.mlflow_database.exists():
        return
    from oxherd.tracking.evaluations import ScoredSplit, log_evaluation
    from oxherd.tracking.store import open_store
    from oxherd.tracking.tracked_run import log_files

    try:
        store = open_store(storage)
        with store.errors("add the report to the model's run"):
            log_files(store, run_id, files)
            if _is_as_trained(reference, options):
                is_own = bool(as_run_had_it(dataset, storage, info.lineage.get("dataset_fingerprint", "")))
                split = ScoredSplit(title_of(without_secrets(options.data)), dataset.fingerprint, options.split, is_own)
                log_evaluation(store, run_id, info, split, scores)
    except OxherdError as error:
        warn(str(error))


def _is_as_trained(reference: str, options: EvaluateOptions) -> bool:
    """Or else the scores are not the run's own. An export may have another input size or precision."""
    is_adjusted = any(getattr(options, key) != EvaluateOptions.model_fields[key].default for key in CHANGE_THE_SCORES)
    return not is_adjusted and not is_export(reference)
