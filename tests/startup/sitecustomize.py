"""Runs first in every Python process of the tests. It saves a third of the time of importing torch, Ray and MLflow."""

import gc
from pathlib import Path

STARTUP = Path(__file__).parent

gc.set_threshold(100_000)
