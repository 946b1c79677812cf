"""A short run on real data gives the curve that is recorded here. Only a deliberate change to training may move it."""

import mlflow
import pytest

import oxherd

pytestmark = pytest.mark.slow

SETTINGS = {"image_size": 160, "batch_size": 8, "epochs": 2, "precision": "fp32", "threads": 1, "log_every": 2}
LOSSES = [  # at every second step
    *(14.2032, 12.5764, 11.1546, 10.4563, 9.0695, 8.0744, 9.0457, 7.6884, 7.8215, 6.7764, 6.6883, 6.8664, 6.1462),
    *(6.0209, 5.6542, 5.7, 5.6328, 5.1913, 5.292, 5.6411, 5.3405, 5.7863, 5.1902, 5.7108, 4.9618, 4.9897),
]
AP = 0.3379


def test_the_loss_curve_and_the_ap_are_as_recorded(shared_data, reference_weights, tmp_path):
    run = oxherd.train(data=shared_data / "bccd", weights=reference_weights, storage=tmp_path, **SETTINGS)
    points = mlflow.MlflowClient(run.tracking_uri).get_metric_history(run.run_id, "loss/total")
    losses = [point.value for point in sorted(points, key=lambda point: point.step)]

    # Another CPU rounds otherwise, and once that changes one assignment, two runs drift apart.
    assert losses[:2] == pytest.approx(LOSSES[:2], rel=2e-3)
    assert losses == pytest.approx(LOSSES, rel=0.04)
    assert run.metrics["AP"] == pytest.approx(AP, abs=0.02)
