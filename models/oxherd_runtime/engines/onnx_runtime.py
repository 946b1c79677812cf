"""ONNX Runtime."""

import onnxruntime

from oxherd_runtime.engines import Engine


def start(content: bytes, threads: int) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # it takes a second block for the activations, and saves no time
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})
