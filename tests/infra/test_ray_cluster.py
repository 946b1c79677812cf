"""ray_cluster.yaml, and the AWS resources behind it. Nothing here contacts AWS or starts Ray."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.infra.files import ROOT, load

# Stands in for a program: notes where, with what and in which environment it was called.
RECORDER = '#!/bin/sh\n{ echo "ARGUMENTS=$*"; echo "FOLDER=$PWD"; env; } > "$HOME/$(basename "$0").call"\n'


@pytest.fixture
def cluster():
    return prepare_config(load("ray_cluster.yaml"))


@pytest.fixture
def resources():
    return load("infra/aws.yaml")["Resources"]


class Node:
    """A home folder with the file mounts and the environment file, in which the programs only take notes."""

    def __init__(self, home, cluster):
        self.home = home
        for remote, local in cluster["file_mounts"].items():
            mount = home / remote.removeprefix("~/")
            mount.parent.mkdir(exist_ok=True)
            mount.symlink_to((ROOT / local).resolve(strict=True))
        (home / "venv/bin").mkdir(parents=True)
        programs = {"ray": RECORDER, "mlflow": RECORDER, "setsid": '#!/bin/sh\nshift; exec "$@"\n'}
        programs["python"] = '#!/bin/sh\necho "$2, MLflow $(curl && echo up || echo down)" >> "$HOME/backup.calls"\n'
        programs["curl"] = '#!/bin/sh\ntest -e "$HOME/mlflow.call" -o -e "$HOME/spot.notice"\n'
        for name, text in programs.items():
            (home / "venv/bin" / name).write_text(text)
            (home / "venv/bin" / name).chmod(0o755)
        self.run(cluster["setup_commands"][:1])

    def run(self, commands):
        # The launcher turns usage statistics on unless the machine that runs it has opted out.
        variables = {"HOME": str(self.home), "RAY_USAGE_STATS_ENABLED": "1", "RAY_HEAD_IP": "192.0.2.1"}
        variables["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = "http://127.0.0.1:9"
        variables["PATH"] = f"{self.home}/venv/bin:/usr/bin:/bin"
        for command in commands:
            script = f"ulimit() {{ :; }}; ({command})"  # the limit here may be lower than a node's
            subprocess.run(["bash", "-c", script], cwd=self.home, env=variables, check=True, timeout=30)

    def last_call(self, name):
        call = self.home / f"{name}.call"
        return dict(line.split("=", 1) for line in call.read_text().splitlines()) if call.exists() else None


def test_the_launcher_accepts_the_file(cluster):
    validate_config(cluster)
    assert cluster["provider"]["type"] == "aws"


def test_cloudformation_accepts_the_template():
    command = [Path(sys.executable).with_name("cfn-lint"), "infra/aws.yaml"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_training_runs_only_on_spot_workers_that_scale_to_zero(cluster):
    workers = cluster["available_node_types"]
    head = workers.pop(cluster["head_node_type"])
    assert head["resources"] == {"CPU": 0}
    assert "InstanceMarketOptions" not in head["node_config"]
    assert workers
    for worker in workers.values():
        assert worker["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"
        assert worker["min_workers"] == 0 < worker["max_workers"]


def test_ray_asks_for_a_token_that_is_not_in_the_file(cluster):
    assert cluster["auth_mode"] == "token"
    assert "RAY_AUTH" not in str(cluster)
    assert "~/.ray/auth_token" not in cluster["file_mounts"]


@pytest.mark.parametrize("kind", ["head", "worker"])
def test_ray_starts_in_the_checkout_with_what_a_plain_job_needs(cluster, tmp_path, kind):
    node = Node(tmp_path, cluster)
    node.run([command for command in cluster[f"{kind}_start_ray_commands"] if "watch-spot" not in command])
    ray = node.last_call("ray")
    assert ray["ARGUMENTS"].startswith("start ")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    for name in ["pipelines/train.py", "pyproject.toml", "constraints.txt", project["project"]["readme"], *packages]:
        assert (tmp_path / ray["FOLDER"] / name).exists(), name
    assert ray["OXHERD_STORAGE"].startswith("s3://")
    assert ray["MLFLOW_TRACKING_URI"].startswith("http")
    assert ray["OXHERD_DEVICE"] == "cuda"
    assert int(ray["RAY_JOB_STOP_WAIT_TIME_S"]) >= 60
    assert ray["RAY_USAGE_STATS_ENABLED"] == "0"


def test_a_worker_passes_a_spot_notice_on_to_ray(cluster, tmp_path):
    node = Node(tmp_path, cluster)
    (tmp_path / "spot.notice").touch()
    node.run(cluster["worker_start_ray_commands"])
    assert node.last_call("ray")["ARGUMENTS"].startswith("drain-node ")


def test_the_head_serves_the_dashboard_and_mlflow_on_loopback(cluster, tmp_path):
    node = Node(tmp_path, cluster)
    node.run(cluster["head_start_ray_commands"])
    mlflow = node.last_call("mlflow")
    assert "--dashboard-host=127.0.0.1 " in node.last_call("ray")["ARGUMENTS"]
    assert "--host 127.0.0.1 " in mlflow["ARGUMENTS"]
    assert f"--artifacts-destination {mlflow['OXHERD_STORAGE']}/" in mlflow["ARGUMENTS"]
    assert mlflow["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_the_head_restores_mlflows_database_before_it_starts_and_never_under_it(cluster, tmp_path):
    node = Node(tmp_path, cluster)
    node.run(cluster["head_start_ray_commands"] * 2)
    calls = (tmp_path / "backup.calls").read_text().splitlines()
    assert calls == ["restore, MLflow down", "follow, MLflow up", "follow, MLflow up"]
    assert (tmp_path / "mlflow_backup.py").is_file()


def test_the_head_starts_no_mlflow_when_given_a_teams_server(cluster, tmp_path):
    team = "https://mlflow.example.com"
    cluster["setup_commands"][0] = cluster["setup_commands"][0].replace("http://127.0.0.1:5000", team)
    node = Node(tmp_path, cluster)
    node.run(cluster["head_start_ray_commands"])
    assert node.last_call("mlflow") is None
    assert node.last_call("ray")["MLFLOW_TRACKING_URI"] == team


def test_every_node_has_the_security_group_and_a_role_for_the_bucket(cluster, resources):
    def target(reference):
        return resources[reference["GetAtt"].split(".")[0] if "GetAtt" in reference else reference["Ref"]]["Properties"]

    templates = {
        template["LaunchTemplateName"]: template["LaunchTemplateData"]
        for template in _of_type(resources, "AWS::EC2::LaunchTemplate")
    }
    for node_type in cluster["available_node_types"].values():
        node = templates[node_type["node_config"]["LaunchTemplate"]["LaunchTemplateName"]] | node_type["node_config"]
        assert node["SecurityGroupIds"] == [{"GetAtt": "Nodes.GroupId"}]
        (role,) = target(node["IamInstanceProfile"]["Arn"])["Roles"]
        assert target(role)["ManagedPolicyArns"] == [{"Ref": "UseBucket"}]


def test_only_ssh_comes_in_and_never_from_everywhere(resources):
    rules = _of_type(resources, "AWS::EC2::SecurityGroupIngress")
    for group in _of_type(resources, "AWS::EC2::SecurityGroup"):
        rules += group["SecurityGroupIngress"]
    outside = [rule for rule in rules if rule.get("SourceSecurityGroupId") != {"GetAtt": "Nodes.GroupId"}]
    assert outside == [{"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "CidrIp": {"Ref": "SshFrom"}}]
    addresses = load("infra/aws.yaml")["Parameters"]["SshFrom"]
    assert "Default" not in addresses
    assert re.fullmatch(addresses["AllowedPattern"], "203.0.113.7/32")
    assert not re.fullmatch(addresses["AllowedPattern"], "0.0.0.0/0")


def _of_type(resources, kind):
    return [resource["Properties"] for resource in resources.values() if resource["Type"] == kind]
