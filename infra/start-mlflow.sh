#!/usr/bin/env bash
# Starts MLflow on the head of ray_cluster.yaml, unless it is running or $MLFLOW_TRACKING_URI names another server.
set -euo pipefail

[ "$MLFLOW_TRACKING_URI" = http://127.0.0.1:5000 ] || exit 0

healthy() { curl --silent --fail --output /dev/null "$@" "$MLFLOW_TRACKING_URI/health"; }
healthy && exit 0

# A session of its own outlives the launcher's SSH connection. The job runners serve only MLflow's LLM features.
MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid --fork mlflow server --host 127.0.0.1 --port 5000 --workers 2 \
  --backend-store-uri "sqlite:///$HOME/mlflow.db" --artifacts-destination "$OXHERD_STORAGE/mlflow" \
  </dev/null >>~/mlflow.log 2>&1

if ! healthy --retry 120 --retry-delay 1 --retry-connrefused; then
  echo "MLflow did not start. The end of ~/mlflow.log:" >&2
  tail -n 30 ~/mlflow.log >&2
  exit 1
fi
