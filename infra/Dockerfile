# From the repository's root: docker build --file infra/Dockerfile --tag oxherd .
FROM python:3.14-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 \
    PIP_ROOT_USER_ACTION=ignore \
    PYTHONUNBUFFERED=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""
RUN useradd --create-home --uid 1000 oxherd && install --directory --owner oxherd /app
WORKDIR /app
COPY constraints.txt ./


# compose.yaml's tracking server: the version of MLflow that Oxherd uses, without torch.
FROM base AS mlflow
RUN pip install --constraint constraints.txt boto3 mlflow "psycopg[binary]==3.3.9"
USER 1000


# Torch's wheels carry CUDA, so the same image is a CPU head or a GPU worker.
FROM base AS oxherd
# KubeRay's probes call wget. Triton needs a C compiler for the GPU's kernels, and torch.compile one for C++.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ gcc wget && rm -rf /var/lib/apt/lists/*

# The dependencies take gigabytes, and get a layer that a change of code leaves alone.
COPY pyproject.toml ./
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *p['optional-dependencies']['onnx'], sep='\n')" > /tmp/requirements.txt \
    && pip install --constraint constraints.txt --requirement /tmp/requirements.txt

COPY LICENSE README.md ./
COPY models models
COPY pipelines pipelines
COPY platform platform
RUN pip install --no-deps --editable .

# `ray job stop` would otherwise allow 3 s for the last checkpoint.
ENV RAY_JOB_STOP_WAIT_TIME_S=60 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# A number, because Kubernetes cannot tell that a name is not root.
USER 1000
CMD ["oxherd", "--help"]
