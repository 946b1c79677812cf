"""`oxherd evaluate` as a script, which always runs the code beside it rather than an installed copy."""

import sys
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1] / root) for root in ("platform", "models")]

from oxherd.cli import program

if __name__ == "__main__":
    program("evaluate")
