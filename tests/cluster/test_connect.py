from ray.train import RunConfig
from ray.train.torch import TorchTrainer

from oxherd.cluster.connect import Cluster, spare_idle_helpers


def test_ray_train_starts_only_the_helpers_that_have_work(tmp_path):
    def left_out(cluster):
        trainer = TorchTrainer(lambda: None, run_config=RunConfig(storage_path=str(tmp_path)))
        usual = set(map(type, trainer._create_default_callbacks()))
        spare_idle_helpers(trainer, cluster)
        return {kind.__name__ for kind in usual - set(map(type, trainer._create_default_callbacks()))}

    assert left_out(Cluster(None)) == {"DatasetsCallback"}
    assert left_out(Cluster(tmp_path)) == {"DatasetsCallback", "PlacementGroupCleanerCallback"}
