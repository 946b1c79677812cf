import pytest

import oxherd


@pytest.fixture(scope="session")
def export(reference_weights, tmp_path_factory):
    return oxherd.export(reference_weights, tmp_path_factory.mktemp("export") / "coco.onnx", image_size="256x160").path


@pytest.fixture(scope="session")
def photos(shared_data):
    return sorted((shared_data / "coco_val74" / "val2017").iterdir())[:12]
