# An AWS cluster: an on-demand CPU head, and spot GPU workers that come and go with the jobs.
# Deploy infra/aws.yaml first, and run `ray up ray_cluster.yaml` from this folder. See docs/deployment.md.
cluster_name: oxherd
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2 # EDIT: the region of the bucket and of infra/aws.yaml's stack
  cache_stopped_nodes: true # `ray down` then stops the head and keeps its disk

setup_commands:
  # EDIT: the bucket. To use a team's MLflow server, also change its address; the head then starts none.
  - |
    cat > ~/oxherd.env <<'END'
    export OXHERD_STORAGE=s3://YOUR-BUCKET/oxherd
    export MLFLOW_TRACKING_URI=http://127.0.0.1:5000

    export OXHERD_DEVICE=cuda # the default of --device, so that a run waits for a GPU node
    export RAY_JOB_STOP_WAIT_TIME_S=60 # time to save a checkpoint between `ray job stop` and SIGKILL
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
    export PATH=~/venv/bin:$PATH
    END
  # For `ray attach`, `ray exec` and `ray down`, which need `ray` on the path.
  - grep -q oxherd.env ~/.bashrc || echo 'source ~/oxherd.env' >> ~/.bashrc
  # A new instance is still installing packages of its own.
  - cloud-init status --wait; sudo apt-get update -qq; sudo apt-get -o DPkg::Lock::Timeout=600 install -qq g++ python3-dev python3-venv
  - /usr/bin/python3 -m venv ~/venv
  - cd ~/oxherd && ~/venv/bin/pip install --quiet --no-cache-dir --constraint constraints.txt --editable '.[onnx]'

# `ray up` copies your token, ~/.ray/auth_token, to the nodes, and makes one if you have none.
auth_mode: token
auth:
  ssh_user: ubuntu

# The launch templates give each node its image, disk, role and security group. Without them the launcher would open SSH
# to the world, let the head use every bucket, and give the workers no role.
head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # keeps training workers off it
    node_config:
      InstanceType: m6i.xlarge
      LaunchTemplate: { LaunchTemplateName: oxherd-head, Version: $Latest }
  gpu:
    min_workers: 0
    resources: {} # read from the instance type
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: { MarketType: spot }
      LaunchTemplate: { LaunchTemplateName: oxherd-worker, Version: $Latest }

# Not the whole folder: the launcher reads every file of a mount to hash it, even excluded ones such as .venv.
file_mounts:
  ~/oxherd/LICENSE: LICENSE
  ~/oxherd/README.md: README.md
  ~/oxherd/constraints.txt: constraints.txt
  ~/oxherd/pyproject.toml: pyproject.toml
  ~/oxherd/models: models
  ~/oxherd/pipelines: pipelines
  ~/oxherd/platform: platform
  ~/mlflow_backup.py: infra/mlflow_backup.py
  ~/start-mlflow.sh: infra/start-mlflow.sh
  ~/watch-spot.sh: infra/watch-spot.sh
rsync_exclude: [__pycache__]
head_setup_commands: [] # the default installs boto3 into the system's Python

# A job that is submitted without --working-dir runs where `ray start` ran, and inherits its environment.
head_start_ray_commands:
  - source ~/oxherd.env && bash ~/start-mlflow.sh
  - source ~/oxherd.env && ray stop
  - >-
    source ~/oxherd.env && cd ~/oxherd && ulimit -n 65536 &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - source ~/oxherd.env && ray stop
  - source ~/oxherd.env && cd ~/oxherd && ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379
  - source ~/oxherd.env && setsid --fork bash ~/watch-spot.sh >~/watch-spot.log 2>&1
