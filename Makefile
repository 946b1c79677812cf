PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
KIT_PYTHON ?= 3.12
BIN := .venv/bin
INSTALLED := .venv/installed
PEERS := .venv-peer
# For two cores. The third process runs while another waits for a server.
PARALLEL := --numprocesses 3 --dist loadfile --no-loadscope-reorder
# No route out, and whatever the command starts ends with it. This needs root.
ISOLATED := unshare --net --pid --fork --kill-child --mount-proc sh -c 'ip link set lo up && "$$@"; exit' sh

.PHONY: demo test test-quick test-cluster test-faults test-autoscaler test-oldest-ray test-first-hour test-browser lint format bench bench-compare bench-accuracy bench-megvii bench-gpu gpu-kit bench-inference bench-runtime bench-sweep bench-sweep-gain bench-overhead bench-commands bench-start-up pin

demo: $(INSTALLED)
	$(BIN)/oxherd train --workers 2

test: $(INSTALLED)
	$(BIN)/pytest $(PARALLEL)

test-quick: $(INSTALLED)
	$(BIN)/pytest $(PARALLEL) -m "not slow and not long"

test-cluster: $(INSTALLED)
	$(ISOLATED) $(BIN)/pytest -m long tests/long/test_jobs.py $(FLAGS)

test-faults: $(INSTALLED)
	$(ISOLATED) $(BIN)/pytest -m long tests/end_to_end tests/prediction tests/sweep tests/training tests/long \
		--ignore tests/long/test_jobs.py --ignore tests/long/test_autoscaler.py $(FLAGS)

test-autoscaler: $(INSTALLED)
	$(ISOLATED) $(BIN)/pytest -m long tests/long/test_autoscaler.py $(FLAGS)

# On the path ahead of .venv, the oldest Ray is also the one that the `ray` command and Ray's own processes import.
test-oldest-ray: OLDEST_RAY = $(shell sed -nE 's/^ *"ray\[.*\]>=([0-9.]+),.*/\1/p' pyproject.toml)
test-oldest-ray: $(INSTALLED)
	rm -rf .venv-oldest-ray
	$(BIN)/python -m pip install --quiet --no-deps --target .venv-oldest-ray ray==$(OLDEST_RAY)
	OLDEST_RAY=$(OLDEST_RAY) PYTHONPATH="$(CURDIR)/.venv-oldest-ray$${PYTHONPATH:+:$$PYTHONPATH}" $(ISOLATED) $(BIN)/pytest -m "" \
		tests/cluster/test_ray_version.py tests/end_to_end/test_train.py tests/end_to_end/test_tune.py \
		tests/long/test_joining.py tests/long/test_jobs.py $(FLAGS)

test-first-hour: $(INSTALLED)
	$(BIN)/pytest -m long tests/first_hour $(FLAGS)

test-browser: $(INSTALLED)
	$(ISOLATED) $(BIN)/pytest -m long tests/browser $(FLAGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/python docs/settings.py

bench: $(INSTALLED) $(PEERS)/installed
	$(BIN)/python -m benchmarks.against_peer --peers $(PEERS) $(FLAGS)

bench-accuracy: $(INSTALLED) $(PEERS)/installed
	$(BIN)/python -m benchmarks.against_yolo11n --peers $(PEERS) $(FLAGS)

bench-megvii: $(INSTALLED) $(PEERS)/installed
	$(BIN)/python -m benchmarks.to_accuracy --peers $(PEERS) $(FLAGS)

bench-gpu: $(INSTALLED) $(PEERS)/installed
	$(BIN)/python -m benchmarks.gpu --peers $(PEERS) $(FLAGS)

# What benchmarks/gpu.sh needs beyond a usual PyTorch image. Ultralytics wants polars only to save and to plot.
gpu-kit: DOWNLOAD = $(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --python-version $(KIT_PYTHON) \
	$(foreach glibc,2_28 2_27 2_17,--platform manylinux_$(glibc)_x86_64) --platform manylinux2014_x86_64
gpu-kit: $(INSTALLED)
	rm -rf dist/gpu-kit
	$(DOWNLOAD) --dest dist/gpu-kit/ours --constraint constraints.txt annotated-types defusedxml hotcoco platformdirs \
		pycocotools pydantic pydantic-core ruamel.yaml typing-inspection
	$(DOWNLOAD) --dest dist/gpu-kit/peers $(shell grep -vE '^(polars|onnx)' benchmarks/peer-requirements.txt)

bench-compare: $(INSTALLED)
	$(BIN)/python -m benchmarks.comparison $(FLAGS)

bench-inference: $(INSTALLED) $(PEERS)/installed
	$(BIN)/python -m benchmarks.inference --peer $(PEERS) $(FLAGS)

bench-runtime: $(INSTALLED) $(PEERS)/installed
	$(BIN)/python -m benchmarks.runtime --peers $(PEERS) $(FLAGS)

bench-sweep: $(INSTALLED)
	$(BIN)/python -m benchmarks.sweep_overhead

bench-sweep-gain: $(INSTALLED)
	$(BIN)/python -m benchmarks.sweep_gain $(FLAGS)

bench-overhead: $(INSTALLED)
	$(BIN)/python -m benchmarks.overhead $(FLAGS)

bench-commands: $(INSTALLED)
	$(BIN)/python -m benchmarks.command_times $(FLAGS)

bench-start-up: $(INSTALLED)
	$(BIN)/python -m benchmarks.start_up $(FLAGS)

# Records the versions in .venv as the ones to install from now on. CUDA's packages follow from torch and the platform.
pin: $(INSTALLED)
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia-|cuda-|triton)' > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 12) <= sys.version_info < (3, 15) and "Oxherd needs Python 3.12 to 3.14: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps trackers  # it asks for a second OpenCV
	touch $@

# Without its dependencies, so that both sides run on the same builds of torch and OpenCV.
$(PEERS)/installed: benchmarks/peer-requirements.txt | $(INSTALLED)
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(PEERS) --requirement $<
	$(BIN)/python -m pip download --quiet --no-deps --no-build-isolation --dest $(PEERS)/original yolox==0.3.0
	tar --extract --file $(PEERS)/original/yolox-0.3.0.tar.gz --directory $(PEERS)/original --strip-components 1
	touch $@
