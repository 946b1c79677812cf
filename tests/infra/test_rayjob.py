"""infra/rayjob.yaml. No Kubernetes cluster is needed."""

import os
import shlex
from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from oxherd.config.schema import Config
from tests.infra.files import ROOT, load

KUBERNETES = "1.33"


@pytest.fixture
def job():
    return load("infra/rayjob.yaml")


@pytest.fixture
def cluster(job):
    return job["spec"]["rayClusterSpec"]


@pytest.fixture
def pods(cluster):
    """The head's, then the workers'."""
    return [group["template"]["spec"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


def closed(schema):
    """A CRD's schema allows unknown fields, and leaves it to the API server to refuse them."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: closed(field) for name, field in schema["properties"].items()}
        schema.setdefault("additionalProperties", schema.get("x-kubernetes-preserve-unknown-fields", False))
    if "items" in schema:
        schema["items"] = closed(schema["items"])
    return schema


def test_kuberays_schema_accepts_the_job(job):
    path = os.environ.get("KUBERAY_CRD") or pytest.skip("needs KUBERAY_CRD, the path of KubeRay's ray.io_rayjobs.yaml")
    crd = yaml.safe_load(Path(path).read_text())["spec"]
    schemas = {f"{crd['group']}/{each['name']}": each["schema"]["openAPIV3Schema"] for each in crd["versions"]}
    assert job["kind"] == crd["names"]["kind"]
    jsonschema.Draft4Validator(closed(schemas[job["apiVersion"]])).validate(job)


def test_kubernetes_accepts_the_pods(pods):
    kubernetes = pytest.importorskip("kubernetes_validate", reason="needs PyPI's kubernetes-validate")
    for pod in pods:
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, "spec": pod}
        assert kubernetes.validate(manifest, KUBERNETES, strict=True) == KUBERNETES


def test_rays_autoscaler_sees_a_head_without_cpus_and_gpu_workers_from_zero(cluster):
    assert cluster["enableInTreeAutoscaling"]
    seen = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": cluster})
    workers = seen["available_node_types"]
    assert workers.pop(seen["head_node_type"])["resources"]["CPU"] == 0
    assert workers
    for worker in workers.values():
        assert worker["resources"]["GPU"] >= 1
        assert worker["min_workers"] == 0 < worker["max_workers"]


def test_only_the_workers_are_spot(pods):
    head, *workers = (pod["nodeSelector"]["eks.amazonaws.com/capacityType"] for pod in pods)
    assert (head, set(workers)) == ("ON_DEMAND", {"SPOT"})


def test_ray_asks_for_a_token_and_stays_inside_the_cluster(cluster):
    head = cluster["headGroupSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert head["serviceType"] == "ClusterIP"
    assert not head.keys() & {"enableIngress", "headService"}


def test_the_version_of_ray_is_the_images(cluster):
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_every_pod_is_unprivileged_with_credentials_from_the_secret(pods):
    for pod in pods:
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert not pod.get("hostNetwork")
        assert container["envFrom"] == [{"secretRef": {"name": "oxherd"}}]
        assert not any(variable["name"].startswith(("AWS_", "RAY_AUTH")) for variable in container.get("env", []))


def test_shared_memory_holds_rays_object_store(pods):
    for pod in pods:
        (container,) = pod["containers"]
        (name,) = [mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == "/dev/shm"]
        (folder,) = [volume["emptyDir"] for volume in pod["volumes"] if volume["name"] == name]
        memory = container["resources"]["limits"]["memory"]
        assert folder["medium"] == "Memory"
        assert int(folder["sizeLimit"].removesuffix("Gi")) > 0.3 * int(memory.removesuffix("Gi"))


def test_every_pod_has_a_disk_that_holds_the_default_shard_cache(pods):
    assert "useradd --create-home --uid 1000 oxherd" in (ROOT / "infra/Dockerfile").read_text()
    for pod in pods:
        (container,) = pod["containers"]
        (name,) = [mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == "/home/oxherd/.cache"]
        (disk,) = [volume["ephemeral"]["volumeClaimTemplate"] for volume in pod["volumes"] if volume["name"] == name]
        gibibytes = int(disk["spec"]["resources"]["requests"]["storage"].removesuffix("Gi"))
        assert gibibytes > Config.model_fields["dataset"].annotation().cache_gb
        assert pod["securityContext"]["fsGroup"] == 1000


def test_a_run_without_flags_asks_for_a_gpu(pods):
    for pod in pods:
        assert {"name": "OXHERD_DEVICE", "value": "cuda"} in pod["containers"][0]["env"]


def test_a_retry_continues_the_same_run(job):
    _, script, *flags = shlex.split(job["spec"]["entrypoint"])
    assert (ROOT / script).is_file()
    assert "--name" in flags
    assert job["spec"]["backoffLimit"] > 0
