"""A run's metrics, from the loop's events."""

import re
import time
from collections.abc import Callable, Sequence

from mlflow.entities import Metric

from oxherd.tracking.outbox import Outbox
from oxherd.tracking.store import Store
from oxherd.training.ending import Ending
from oxherd.training.events import Evaluated, Event, Started, Stepped

SECONDS_BETWEEN_WRITES = 2.0
# Each stands for the metrics that are logged with it.
TRAIN, VAL, BEST, RERUN, STOPPED = "loss/total", "val/AP", "best/AP", "rerun/AP", "stopped/AP"
TEST, LATENCY, LATENCY_P95 = "test/AP", "latency_ms", "latency_p95_ms"

Point = tuple[str, int, list[Metric]]  # one of those above, a step, and its metrics


class MetricLog:
    """Each point is logged once, though a resumed run repeats some steps and brings its whole history."""

    def __init__(self, store: Store, outbox: Outbox, run_id: Callable[[], str], classes: Sequence[str]) -> None:
        """`run_id` is only called in the outbox, so the run may be created there."""
        self._store, self._outbox, self._run_id = store, outbox, run_id
        self._class_keys = dict(zip(classes, metric_names(classes), strict=True))
        self._pending: list[Point] = []
        self._sent_at = time.monotonic()
        self._logged: dict[str, set[int]] = {}  # steps. Each kind is read once, so a repeated call has less to do

    def record(self, event: Event) -> None:
        for measured in event.history if isinstance(event, Started) else [event]:
            match measured:
                case Stepped() if measured.metrics:
                    self._add(TRAIN, measured.step, measured.metrics)
                case Evaluated(scores=scores):
                    metrics = {f"val/{name}": value for name, value in scores.metrics.items()}
                    metrics |= {f"class_AP/{self._class_keys[name]}": ap for name, ap in scores.per_class.items()}
                    self._add(VAL, measured.step, metrics | {"epoch": measured.epoch})
        if isinstance(event, Evaluated) or time.monotonic() - self._sent_at > SECONDS_BETWEEN_WRITES:
            self.flush()

    def add_summary(self, ending: Ending) -> None:
        """Only results that compare share a name: not those of a run that was cut short, or repeated on a new seed."""
        kind = STOPPED if ending.state != "finished" else BEST if ending.seed is None else RERUN
        metrics = {f"{kind.removesuffix('AP')}{name}": value for name, value in ending.best.items()}
        metrics |= {f"test/{name}": value for name, value in (ending.test or {}).items()}
        seconds = {} if ending.train_seconds is None else {"train_seconds": ending.train_seconds}
        self._add(kind, ending.steps, metrics | seconds)

    def flush(self) -> None:
        """Into the outbox."""
        if self._pending:
            self._outbox.put(self._write, self._pending)
            self._pending, self._sent_at = [], time.monotonic()

    def _add(self, kind: str, step: int, metrics: dict[str, float]) -> None:
        now = int(time.time() * 1000)
        self._pending.append((kind, step, [Metric(key, value, now, step) for key, value in metrics.items()]))

    def _write(self, points: list[Point]) -> None:
        """If the answer is lost and this is repeated, MLflow drops the copies, as their timestamps are the same."""
        client, run_id = self._store.client, self._run_id()
        with self._store.errors("take the run's metrics"):
            for kind in {kind for kind, _, _ in points} - self._logged.keys():
                self._logged[kind] = {point.step for point in client.get_metric_history(run_id, kind)}
            new = {(kind, step): metrics for kind, step, metrics in points if step not in self._logged[kind]}
            client.log_batch(run_id, metrics=[metric for metrics in new.values() for metric in metrics])
        for kind, step in new:
            self._logged[kind].add(step)


def metric_names(classes: Sequence[str]) -> list[str]:
    """One name that MLflow refuses loses a whole batch. Names that would then collide get their class index."""
    names = [re.sub(r"[^\w\- ]", "_", name)[:200] for name in classes]
    return [name if names.count(name) == 1 else f"{name}.{index}" for index, name in enumerate(names)]
