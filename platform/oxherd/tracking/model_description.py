"""What MLflow's pages say about a registered model: how to load it, what it finds, and how well and fast."""

import re
from typing import TYPE_CHECKING

from oxherd.text import counted
from oxherd.tracking.markdown import as_markdown, as_python

if TYPE_CHECKING:
    from oxherd.model.folder import ModelInfo
    from oxherd.tracking.store import Store

# In characters. MLflow's databases hold 5,000 for a description.
LONGEST_LIST, LONGEST_DATASET, LONGEST_COPY = 2000, 600, 4800
FOLLOWS_THE_CHAMPION = "Oxherd replaces this text when it chooses another champion. Delete this line to prevent that."
_STORAGE = re.compile(r"^(model = oxherd\.load\(['\"]models:/.*, storage=).*\)$", re.MULTILINE)


def version_description(store: "Store", uri: str, info: "ModelInfo", dataset: str, latency_ms: float) -> str:
    tiles = f", on tiles of {info.tile} px" if info.tile else ""
    scores = ", ".join(f"{name} {info.metrics[name]:.3f}" for name in ("AP", "AP50") if name in info.metrics)
    lines = [
        f"YOLOX-{info.size} with an input of {info.shape} px{tiles}.",
        "",
        f"- Dataset: {_listed(dataset.split(' + '), ' + ', LONGEST_DATASET)}",
        f"- {counted(len(info.classes), 'class')}: {_listed(list(info.classes), ', ', LONGEST_LIST)}",
        f"- On the validation split: {scores or 'not scored'}",
        f"- Latency: {latency_ms:.1f} ms per image, with ONNX Runtime on one thread of the CPU that logged it",
        "",
        "```python",
        *_loading_lines(store, uri),
        "(found,) = model.predict(['image.jpg'])",
        "print(found.labels, found.scores, found.boxes)",
        "```",
    ]
    return "\n".join(lines)


def champion_description(version: int, description: str) -> str:
    """From that version's own description."""
    return f"Version {version} was made the champion.\n\n{description[:LONGEST_COPY]}\n\n{FOLLOWS_THE_CHAMPION}"


def with_storage(description: str, root: str) -> str:
    """The same description, for a storage that has moved."""
    return _STORAGE.sub(lambda found: f"{found[1]}{as_python(root)})", description)


def _loading_lines(store: "Store", uri: str) -> list[str]:
    if store.is_in_storage:
        return ["import oxherd", "", f"model = oxherd.load({as_python(uri)}, storage={as_python(store.storage.root)})"]
    return [
        "import os",
        "import oxherd",
        "",
        f"os.environ.setdefault('MLFLOW_TRACKING_URI', {as_python(store.shown_uri)})",
        f"model = oxherd.load({as_python(uri)})",
    ]


def _listed(names: list[str], separator: str, longest: int) -> str:
    shown: list[str] = []
    for name in map(as_markdown, names):
        if len(separator.join([*shown, name])) > longest:
            return separator.join([*shown, f"{len(names) - len(shown):,} not shown"])
        shown.append(name)
    return separator.join(shown)
