"""A trained model: its folder, Megvii's checkpoints, exports, and the detector that runs any of them."""

import os

# ONNX Runtime reads this as it is imported, and would otherwise send usage events to its makers' hosts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
