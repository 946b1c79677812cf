"""Train and tune YOLOX object detectors."""

__version__ = "0.1.0"
