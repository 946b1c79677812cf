"""Every node must see the storage and the data, or a run's results would be scattered over disks that vanish."""

import os
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import ray

from oxherd.cluster.nodes import ask_nodes, live_nodes
from oxherd.data.store.dataset_versions import files_of
from oxherd.errors import OxherdError, StorageFailure
from oxherd.storage import locations

if TYPE_CHECKING:  # the check's own processes start faster without these
    from oxherd.data.dataset import Dataset

CREDENTIALS = "Give every node the AWS credentials and AWS_ENDPOINT_URL: an instance role, or the job's env_vars."
USE_A_SERVER = "Set MLFLOW_TRACKING_URI to an MLflow server."


class Sight(NamedTuple):
    file: str
    what: str
    fix: str  # if the file is on a disk
    beside: frozenset[str] = frozenset()  # names that its folder must hold too


def sights_of(dataset: "Dataset", file_in_storage: str) -> list[Sight]:
    """The dataset is known by its files, as its manifest may be a later version's by now."""
    shared = "an s3:// address, or a folder that every node mounts at the same path"
    return [
        Sight(file_in_storage, "the storage", f"Pass --storage with {shared}."),
        Sight(dataset.manifest_file, "the dataset", f"Pass --data with {shared}.", files_of(dataset.manifest)),
    ]


def require_visible(sights: list[Sight]) -> None:
    for file, what, fix, beside in sights:
        node, folder = f"The node {ray.util.get_node_ip_address()}", file.rpartition("/")[0]
        try:
            if locations.exists(file) and (not beside or beside.issubset(locations.contents_of(folder))):
                continue
        except OxherdError as error:
            raise type(error)(f"{node} cannot read {what}. {error}") from None
        raise StorageFailure(
            f"{node} cannot see {what} at {folder}. {CREDENTIALS if locations.is_remote(file) else fix}"
        )


def require_shared(dataset: "Dataset", folder: str, database_folder: str | None, node_ids: list[str]) -> None:
    """Before any work, ask these nodes. Those that join later check for themselves, as their workers start."""
    marker = f".seen-{uuid.uuid4().hex}"  # new, so that a node's own folder of the same name does not pass
    sights = sights_of(dataset, f"{folder}/{marker}")
    if database_folder:
        sights.append(Sight(f"{database_folder}/{marker}", "MLflow's SQLite store", USE_A_SERVER))
    markers = [sight.file for sight in sights if sight.file.endswith(marker)]
    try:
        for file in markers:
            locations.write(file, b"")
        for problem in filter(None, ask_nodes(node_ids, _problem, sights).values()):
            raise OxherdError(problem)
    finally:
        for file in markers:
            locations.remove(file)


def cpus_that_see(paths: Sequence[str]) -> dict[str, float]:
    """By node id. Work on these local files can go to those nodes alone."""
    cpus = {node: resources["CPU"] for node, resources in live_nodes().items() if resources.get("CPU", 0) >= 1}
    seeing = ask_nodes(cpus, _all_exist, paths) if paths else dict.fromkeys(cpus, True)
    return {node: count for node, count in cpus.items() if seeing.get(node)}


def _all_exist(paths: Sequence[str]) -> bool:
    return all(map(os.path.exists, paths))  # unlike pathlib, it takes a forbidden path for a missing one


def _problem(sights: list[Sight]) -> str | None:
    try:
        require_visible(sights)
    except OxherdError as error:
        return str(error)
    return None
