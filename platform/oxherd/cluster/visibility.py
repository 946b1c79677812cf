"""Every node must see the storage and the data, or a run's results would be scattered over disks that vanish."""

import os
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import ray

from oxherd.cluster.nodes import ask_nodes, live_nodes
from oxherd.data.store.manifest import MANIFEST
from oxherd.errors import OxherdError, StorageFailure
from oxherd.storage import locations
from oxherd.storage.retries import waiting_out_outages

if TYPE_CHECKING:  # the check's own processes start faster without these
    from oxherd.data.dataset import Dataset
    from oxherd.training.job import Job

CREDENTIALS = "Give every node the AWS credentials and AWS_ENDPOINT_URL, with an instance role or the job's env_vars."
USE_A_SERVER = "Set MLFLOW_TRACKING_URI to an MLflow server."


class SharedFile(NamedTuple):
    file: str
    what: str
    fix: str  # if the file is on a disk
    beside: frozenset[str] = frozenset()  # names that its folder must hold too


def _shared_files(dataset: "Dataset", file_in_storage: str) -> list[SharedFile]:
    """The dataset is known by its files, as its manifest may be a later version's by now."""
    shared = "an s3:// address, or a folder that every node mounts at the same path"
    return [
        SharedFile(file_in_storage, "the storage", f"Pass --storage with {shared}."),
        *(
            SharedFile(f"{folder}/{MANIFEST}", "the dataset", f"Pass --data with {shared}.", frozenset(files))
            for folder, files in dataset.files().items()
        ),
    ]


def require_job_visible(job: "Job") -> None:
    """For a node that joined after the driver asked."""
    with waiting_out_outages(job.config.outage_minutes):
        _require_visible(_shared_files(job.dataset, job.record_file))


def _require_visible(files: list[SharedFile]) -> None:
    for file, what, fix, beside in files:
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
    files = _shared_files(dataset, f"{folder}/{marker}")
    if database_folder:
        files.append(SharedFile(f"{database_folder}/{marker}", "MLflow's SQLite store", USE_A_SERVER))
    markers = [shared.file for shared in files if shared.file.endswith(marker)]
    try:
        for file in markers:
            locations.write(file, b"")
        for problem in filter(None, ask_nodes(node_ids, _problem, files).values()):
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


def _problem(files: list[SharedFile]) -> str | None:
    try:
        _require_visible(files)
    except OxherdError as error:
        return str(error)
    return None
