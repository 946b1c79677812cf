"""A short run on real data gives the curve that is recorded here. Only a deliberate change to training may move it."""

import cv2
import mlflow
import pytest

import oxherd

pytestmark = pytest.mark.slow

SETTINGS = {"image_size": 160, "batch_size": 8, "epochs": 2, "precision": "fp32", "threads": 1, "log_every": 2}
# As the curve was recorded.
SETTINGS |= {"augment": {"oversample": 0}, "evaluate": {"average_boxes": False}, "dataset": {"keep_splits": True}}
LOSSES = [  # at every second step
    *(14.1537, 12.5632, 11.1343, 10.5892, 9.0935, 8.059, 9.103, 7.7609, 7.88, 6.7692, 6.8006, 6.9168, 6.1389),
    *(5.9286, 5.6406, 5.587, 5.483, 5.1983, 5.2409, 5.6204, 5.2545, 5.8057, 5.1204, 5.6358, 5.0086, 4.9648),
]
AP = 0.3674


@pytest.fixture(autouse=True)
def the_same_pixels_on_every_cpu():
    """OpenCV's code for AVX2 and for AVX-512 rounds pixels differently, which alone moves the first loss by 0.2%."""
    cv2.setUseOptimized(False)
    yield
    cv2.setUseOptimized(True)


def test_the_loss_curve_and_the_ap_are_as_recorded(shared_data, reference_weights, tmp_path):
    run = oxherd.train(data=shared_data / "bccd", weights=reference_weights, storage=tmp_path, **SETTINGS)
    points = mlflow.MlflowClient(run.tracking_uri).get_metric_history(run.run_id, "loss/total")
    losses = [point.value for point in sorted(points, key=lambda point: point.step)]

    # Another CPU rounds otherwise, and once that changes one assignment, two runs drift apart.
    assert losses[:2] == pytest.approx(LOSSES[:2], rel=2e-3)
    assert losses == pytest.approx(LOSSES, rel=0.04)
    assert run.metrics["AP"] == pytest.approx(AP, abs=0.02)
