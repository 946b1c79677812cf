"""What to say about a setting that is wrong, often because it is right in another trainer."""

import difflib
import re

from pydantic_core import ErrorDetails

from oxherd.config.sweep_options import SweepOptions

NAMES_ELSEWHERE = {  # in Ultralytics, MMDetection and Megvii's YOLOX
    "image_size": ("imgsz", "input_size"),
    "batch_size": ("batch", "b"),
    "epochs": ("max_epoch",),
    "weights": ("ckpt", "c", "pretrained", "load_from"),
    "workers": ("devices", "d", "gpus"),
    "loader_processes": ("num_workers", "data_num_workers"),
    "storage": ("project", "work_dir", "output_dir"),
    "precision": ("amp", "fp16", "half"),
    "image_cache": ("cache",),
    "score_threshold": ("conf",),
    "nms_iou": ("iou",),
    "annotate": ("save", "save_result"),
    "trials": ("iterations",),
    "optim.lr": ("lr0",),
    "optim.name": ("optimizer",),
    "augment.vertical_flip_prob": ("flipud",),
    "augment.flip_prob": ("fliplr",),
    "augment.blur_prob": ("blur", "augment.blur"),
    "augment.rotation": ("degrees",),
    "augment.plain_epochs": ("close_mosaic",),
}
VALUES_ELSEWHERE = [  # a key, a pattern for its value, and what to do instead
    ("device", r"\d|gpu", "Pass --device cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."),
    ("model", r"\.\w+$|/", "A file to start from is given with --weights."),
    ("image_size", r"\d[x×, ]+\d", "Give the longer side alone: images keep their shape."),
    ("batch_size", r"^-1$", "Pass --batch-size auto to fit it to the GPUs."),
    ("workers", r"^0$", "Workers train; the processes that load data are --loader-processes."),
]


def suggest(key: str, known: list[str]) -> str:
    if key == "resume" and "name" in known:
        return "To continue a run, repeat its command with its --name."
    if key in SweepOptions.model_fields:
        return "It is one of `oxherd tune`'s own."
    name = key.rpartition(".")[2]
    last_word = {other.rpartition(".")[2]: other for other in reversed(known)}
    close = (
        [other for other in known if key in NAMES_ELSEWHERE.get(other, ())]
        or [other for other in known if other.rpartition(".")[2] == name or other.startswith(f"{key}.")]
        or difflib.get_close_matches(key, known, n=1, cutoff=0.8)
        or [last_word[word] for word in difflib.get_close_matches(name, last_word, n=1, cutoff=0.75)]
    )
    return f"Did you mean {' or '.join(close[:3])}?" if close else "--help lists them all."


def explain(error: ErrorDetails) -> str:
    key, value = ".".join(part for part in error["loc"] if isinstance(part, str)), error["input"]  # without indices
    shown = repr(value) if isinstance(value, str | int | float) else f"a {type(value).__name__}"
    for its_key, pattern, advice in VALUES_ELSEWHERE:
        if its_key == key and error["type"] != "input_size" and re.search(pattern, str(value)):
            return f"{key} cannot be {shown}. {advice}"
    problem = re.sub("^(Input|String) should", "it should", error["msg"].removeprefix("Value error, "))
    if error["type"] == "string_pattern_mismatch":
        problem = "it should start with a letter or digit, and hold only those, spaces and . _ -"
    return f"{key} cannot be {shown}: {problem}."
