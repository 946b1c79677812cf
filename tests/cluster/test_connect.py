import atexit
import os
import time
from contextlib import suppress

import psutil
import pytest
import ray
from ray.train import RunConfig
from ray.train.torch import TorchTrainer

from oxherd import OxherdError
from oxherd.cluster.connect import Cluster, connect, spare_idle_helpers
from oxherd.cluster.nodes import ask_nodes, live_nodes
from tests.commands import assert_all_end
from tests.servers import wait_until


def test_ray_train_starts_only_the_helpers_that_have_work(tmp_path):
    def left_out(cluster):
        trainer = TorchTrainer(lambda: None, run_config=RunConfig(storage_path=str(tmp_path)))
        usual = set(map(type, trainer._create_default_callbacks()))
        spare_idle_helpers(trainer, cluster)
        return {kind.__name__ for kind in usual - set(map(type, trainer._create_default_callbacks()))}

    assert left_out(Cluster(None)) == {"DatasetsCallback"}
    assert left_out(Cluster(tmp_path)) == {"DatasetsCallback", "PlacementGroupCleanerCallback"}


@pytest.mark.slow
def test_a_node_that_cannot_run_the_code_is_named_rather_than_taken_for_lost():
    with connect(), pytest.raises(OxherdError, match=r"cannot run on the node .*No module named 'absent'"):
        ask_nodes(live_nodes(), lambda: __import__("absent"))


@pytest.mark.slow
def test_a_worker_that_hangs_does_not_outlive_the_embedded_cluster(tmp_path):
    @ray.remote(max_calls=1)
    def hang_on_exit(marker):
        atexit.register(lambda: (marker.touch(), time.sleep(600)))
        return os.getpid()

    with connect():
        process = psutil.Process(ray.get(hang_on_exit.remote(tmp_path / "exiting")))
        wait_until((tmp_path / "exiting").exists, 30)
    try:
        assert_all_end([process])
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
