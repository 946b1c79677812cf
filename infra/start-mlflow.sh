#!/usr/bin/env bash
# Starts MLflow on the head of ray_cluster.yaml, unless it is running or $MLFLOW_TRACKING_URI names another server.
set -euo pipefail

[ "$MLFLOW_TRACKING_URI" = http://127.0.0.1:5000 ] || exit 0

healthy() { curl --silent --fail --output /dev/null "$@" "$MLFLOW_TRACKING_URI/health"; }
# A session of its own outlives the launcher's SSH connection.
in_background() { setsid --fork "$@" </dev/null >>~/mlflow.log 2>&1; }

if ! healthy; then
  python ~/mlflow_backup.py restore
  # The job runners serve only MLflow's LLM features.
  MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false in_background mlflow server --host 127.0.0.1 --port 5000 --workers 2 \
    --backend-store-uri "sqlite:///$HOME/mlflow.db" --artifacts-destination "$OXHERD_STORAGE/mlflow"
fi

if ! healthy --retry 120 --retry-delay 1 --retry-connrefused; then
  echo "MLflow did not start. The end of ~/mlflow.log:" >&2
  tail -n 30 ~/mlflow.log >&2
  exit 1
fi

# The lock keeps a second `ray up` from starting a second one.
in_background flock --nonblock ~/mlflow_backup.lock python ~/mlflow_backup.py follow
