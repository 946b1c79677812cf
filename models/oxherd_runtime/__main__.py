"""Time an export on this machine: from decoded pixels to final boxes, one image at a time."""

import argparse
import json
import sys

from oxherd_runtime.detector import Detector
from oxherd_runtime.engines import MODULES
from oxherd_runtime.errors import OxherdError
from oxherd_runtime.images.sources import as_pixels
from oxherd_runtime.onnx_file import OnnxFile
from oxherd_runtime.timing import FRAME, SECONDS, time_detectors


def main() -> None:
    parser = argparse.ArgumentParser("python -m oxherd_runtime", description=__doc__)
    parser.add_argument("model", help="An .onnx file from `oxherd export`.")
    parser.add_argument(
        "images", nargs="*", default=[], help=f"By default, a generated frame: {FRAME}, or a tiled model's usual size."
    )
    parser.add_argument("--backend", choices=["auto", *MODULES], default="auto")
    parser.add_argument("--threads", type=int, default=1, metavar="N", help="[1]")
    parser.add_argument("--seconds", type=float, default=SECONDS, metavar="S", help=f"How long to run. [{SECONDS}]")
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    given = parser.parse_intermixed_args()
    try:
        file = OnnxFile.read(given.model).on(given.backend)
        frames = [as_pixels(image, file.info.preprocessing.deep_range) for image in given.images]
        (latency,) = time_detectors([Detector.of_onnx(file, given.threads)], frames, given.threads, given.seconds)
    except OxherdError as error:
        sys.exit(f"Error: {error}")
    shape, (median, p95) = file.info.shape, latency
    seen = f"{shape} tiles" if file.info.tiles else shape
    if given.json:
        conditions = {"backend": file.engine, "threads": given.threads}
        print(json.dumps(shape._asdict() | conditions | {"latency_ms": median, "p95_ms": p95}))
    else:
        print(f"{median:.1f} ms an image, and {p95:.1f} ms at p95: {seen}, {file.engine}, --threads {given.threads}")


if __name__ == "__main__":
    main()
