"""What `oxherd evaluate` adds to the run that made the model."""

import time
from typing import NamedTuple

from mlflow.entities import Metric

from oxherd.evaluation.metrics import Scores
from oxherd.model.folder import ModelInfo
from oxherd.tracking.metric_log import BEST, metric_names
from oxherd.tracking.store import Store

FIGURES = ("AP", "AP50", "AP_dense")


class ScoredSplit(NamedTuple):
    dataset: str  # its title
    fingerprint: str
    name: str
    is_runs_own: bool  # of the data that the run was given


def log_evaluation(store: Store, run_id: str, info: ModelInfo, split: ScoredSplit, scores: Scores) -> None:
    """A run's metrics are those of its best model, so the scores of its last one are not logged."""
    logged = store.client.get_run(run_id).data.metrics
    if not (BEST in logged and logged[BEST] == info.metrics.get("AP")):
        return
    now, metrics = int(time.time() * 1000), _named(split, scores).items()
    store.client.log_batch(run_id, [Metric(key, x, now, info.step) for key, x in metrics if logged.get(key) != x])


def _named(split: ScoredSplit, scores: Scores) -> dict[str, float]:
    """Scores share a name only if they are of the same images. `test/` is each run's own test split."""
    images = f"{metric_names([split.dataset])[0][:60]}-{split.fingerprint[:8]}"
    if scores.left_out:
        images += f"-without-{scores.left_out}"
    named = {f"evaluate/{images}/{split.name}/{key}": x for key, x in scores.metrics.items() if key in FIGURES}
    if split.name == "test" and split.is_runs_own:
        named |= {f"test/{key}": value for key, value in scores.metrics.items()}
    return named
