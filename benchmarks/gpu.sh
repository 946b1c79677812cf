#!/usr/bin/env bash
# Runs benchmarks/gpu.py on a GPU host without a package index, from the wheels that `make gpu-kit` collects.
# docs/gpus.md lists what the host must have. Nothing is installed into its Python.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
kit=${KIT:-$root/dist/gpu-kit}
if [ ! -d "$kit/ours" ]; then
  echo "There is no kit in $kit. Run \`make gpu-kit\` where a package index can be reached, and copy it there." >&2
  exit 1
fi

site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
for side in ours peers; do
  "$python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore --no-index --no-deps \
    --no-compile --target "$site/$side" "$kit/$side"/*.whl
done
PYTHONPATH="$root:$root/platform:$root/models:$site/ours" "$python" -m benchmarks.gpu --peers "$site/peers" "$@"
