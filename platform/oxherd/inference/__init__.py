"""Stored models, and using them: loading, predicting, scoring, explaining and exporting."""

import os

# ONNX Runtime reads this as it is imported, and would otherwise send usage events to its makers' hosts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
