import json
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import cv2
import torch

from benchmarks.sides import Setup

side, task, setup, settings = sys.argv[1:]
torch.set_num_threads(1)
cv2.setNumThreads(1)
with tempfile.TemporaryDirectory() as scratch:
    os.environ["YOLO_CONFIG_DIR"] = scratch
    function = getattr(import_module(f"benchmarks.sides.{side}"), task)
    print(json.dumps(function(Setup(**json.loads(setup)), Path(scratch), **json.loads(settings))))
