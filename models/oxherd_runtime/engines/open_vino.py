"""OpenVINO."""

import threading
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray

from oxherd_runtime.engines import Engine


def start(content: bytes, threads: int) -> Engine:
    core = openvino.Core()
    graph = core.read_model(content)
    graph.reshape([1, *list(graph.input().partial_shape)[1:]])  # kernels are chosen best for a fixed shape
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # by default it takes bf16 or fp16 where a CPU has them, which moves the AP
        "ENABLE_CPU_PINNING": False,  # or two processes would both take the first cores
    }
    request, one_at_a_time = core.compile_model(graph, "CPU", settings).create_infer_request(), threading.Lock()

    def run(images: NDArray[np.float32]) -> list[NDArray[Any]]:
        with one_at_a_time:
            return list(request.infer(images, share_inputs=True).to_tuple())

    return run
