"""`predict` on a Ray cluster: Ray Data deals the images' locations out to a pool of actors, which read them."""

import logging
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data

from oxherd.cluster.connect import Cluster
from oxherd.cluster.nodes import live_nodes, on_nodes, other_nodes
from oxherd.cluster.reservation import wait_for_a_node
from oxherd.cluster.visibility import cpus_that_see
from oxherd.config.command_options import PredictOptions
from oxherd.errors import OxherdError
from oxherd.model.detector import Detector
from oxherd.model.folder import Model
from oxherd.model.onnx_model import OnnxModel
from oxherd.notices import is_verbose
from oxherd.prediction.predictor import Failure, Found, Predictor
from oxherd.storage.locations import exists, is_remote
from oxherd.text import counted

IMAGES_IN_A_TASK = 64
IMAGES_WORTH_A_NODE = 10_000  # fewer are done before an autoscaler has started it


@dataclass(frozen=True)
class _Work:
    model: Model | OnnxModel
    locations: list[str]
    options: PredictOptions
    device: str
    samples: list[str]  # of the local files, which a node must see


class _Actor:
    def __init__(self, reference: Any) -> None:
        self._work: _Work = ray.get(reference)
        detector = Detector(self._work.model, self._work.device)
        self._predictor = Predictor(detector, self._work.options.score_threshold, self._work.options.tile)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        locations = [self._work.locations[index] for index in batch["id"]]
        outcomes: list[Found | Failure | OxherdError] = []
        try:
            if unseen := [file for file in self._work.samples if not exists(file)]:
                raise OxherdError(f"A node that joined cannot see {unseen[0]}. Put the images on S3 or a shared disk.")
            outcomes += self._predictor.images(locations, self._work.options.annotate)
        except OxherdError as error:  # returned, because Ray would wrap a raised one in a traceback
            outcomes.append(error)
        return {"outcome": np.array([pickle.dumps(outcome) for outcome in outcomes], object)}


def predict_on_cluster(
    model: Model | OnnxModel, locations: list[str], options: PredictOptions, cluster: Cluster
) -> Iterator[Found | Failure]:
    """In order. Local files go only to the nodes that see them, unless all do: then new nodes may join."""
    wants_gpu = isinstance(model, Model) and options.device == "cuda"
    if not cluster.scratch and not any(node.get("GPU" if wants_gpu else "CPU") for node in live_nodes().values()):
        wait_for_a_node("GPU" if wants_gpu else "CPU")
    local = [location for location in locations if not is_remote(location)]
    cpus = cpus_that_see(samples := local[:1] + local[-1:])
    others = set(other_nodes("CPU"))
    may_grow = not cluster.scratch and (not local or (bool(others) and others <= cpus.keys()))
    gpus = sum(resources.get("GPU", 0) for node, resources in live_nodes().items() if node in cpus)
    on_gpu = wants_gpu or (isinstance(model, Model) and options.device == "auto" and gpus > 0)
    places = int(gpus if on_gpu else sum(cpus.values()))
    if places < (options.workers or 1) and not may_grow:
        raise OxherdError(
            f"The nodes that can read these images have {counted(places, 'GPU' if on_gpu else 'core')}, too few for "
            f"{counted(options.workers or 1, 'worker')}. Lower --workers, or put the images on S3 or a shared disk."
        )

    tasks = -(-len(locations) // IMAGES_IN_A_TASK)
    worth_asking_for = len(locations) // IMAGES_WORTH_A_NODE if may_grow else 0
    workers = min(options.workers or max(places, worth_asking_for), tasks)
    rows = ray.data.from_blocks([pa.table({"id": ids}) for ids in np.array_split(np.arange(len(locations)), tasks)])
    rows.context.execution_options.preserve_order = True
    rows.context.enable_progress_bars = False
    if not is_verbose():
        logging.getLogger("ray.data").setLevel(logging.ERROR)
    work = _Work(model, locations, options, "cuda" if on_gpu else "cpu", samples)
    outcomes = rows.map_batches(
        _Actor,
        fn_constructor_args=(ray.put(work),),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=workers, max_size=workers),
        num_cpus=1,
        num_gpus=int(on_gpu),
        label_selector=None if may_grow else on_nodes(cpus),
    )
    for row in outcomes.iter_rows():
        if isinstance(outcome := pickle.loads(row["outcome"]), OxherdError):
            raise outcome
        yield outcome
