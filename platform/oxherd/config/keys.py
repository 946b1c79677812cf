"""Settings as flat dotted keys, the form shared by flags, YAML, Python keywords and MLflow."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from oxherd.config.advice import explain, suggest
from oxherd.config.group import Group
from oxherd.config.yaml_text import parse_yaml
from oxherd.errors import OxherdError
from oxherd.storage import locations

Settings = dict[str, Any]

# Where a run executes and reports, as opposed to what it computes.
PLACEMENT_KEYS = (
    *("storage", "register", "experiment", "weights_mirror", "dataset.cache_dir"),
    *("workers", "min_workers", "device", "threads", "loader_processes", "compile", "cuda_graphs", "image_cache"),
    *("checkpoint_minutes", "max_restarts", "outage_minutes"),
)
DECIDED_BY = {"minutes": "epochs", "latency_ms": "image_size"}  # each budget, and the setting that it stands in for
SHORT_KEYS = {"classes": "dataset.classes", "rename": "dataset.rename"}
MOST_UNKNOWN_SHOWN = 5
YAML_NULLS = ("", "~", "null", "Null", "NULL")
# Elsewhere an empty value means "not set". For these, the default would train on something else than was meant.
NEVER_EMPTY = {
    "data": "Give the dataset's location, or leave data out to run the demo.",
    "weights": "Write coco for Megvii's weights, none for random ones, or the location of a model.",
}


def fields(schema: type[Group], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in schema.model_fields.items():
        if isinstance(field.default, Group):
            yield from fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + (field.alias or name), field


def flag_for(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def as_settings(config: Group) -> Settings:
    """The form that is logged and stored."""
    return {key: without_secrets(value) for key, value in flatten(config.model_dump()).items()}


def settings_yaml(settings: Settings) -> str:
    """A file for `--config` that repeats a run, without its name or where it ran."""
    left_out = ["name", *PLACEMENT_KEYS]
    if "minutes" in settings:  # its epochs were only a first guess
        left_out.append("epochs")
    if "image_size" in settings:  # what a latency decided is repeated on any machine
        left_out.append("latency_ms")
    kept = {key: without_secrets(value) for key, value in settings.items() if key not in left_out}
    return "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in kept.items())


def without_secrets(value: Any) -> Any:
    """For whatever is logged or stored: a URL loses its user, password and query."""
    if isinstance(value, tuple):
        return tuple(map(without_secrets, value))
    if isinstance(value, str) and "://" in value:
        return re.sub(r"(?<=://)([^/]*|[^/:@]*:[^@\s]*)@|\?.*", "", value)
    return value


def flatten(tree: Mapping[Any, Any]) -> Settings:
    """Groups may be nested or dotted, and words joined by hyphens, as in flags. None means "not set"."""
    flat: Settings = {}
    for name, value in tree.items():
        is_group = isinstance(value, Mapping) and SHORT_KEYS.get(name, name) != "dataset.rename"
        for spelling, item in [(f"{name}.{key}", item) for key, item in value.items()] if is_group else [(name, value)]:
            key = SHORT_KEYS.get(spelling) or str(spelling).replace("-", "_")
            if key in flat:
                raise OxherdError(f"{key} is set twice. Keep one.")
            if key == "weights" and (item is None or str(item).lower() in ("none", "null", "~")):
                flat[key] = "none"  # as in torchvision. Dropping it would start from the COCO weights instead
            elif item is not None:
                flat[key] = item
    return flat


def read_tree(path: str | Path, what: str, example: str) -> Settings:
    location = locations.absolute(path)
    with locations.explained(f"read the {what}", location):
        content = locations.filesystem(location).cat_file(location)
    tree = parse_yaml(content, str(path)) or {}
    if not isinstance(tree, dict):
        raise OxherdError(f"{path} must hold `key: value` lines, such as {example}.")
    return tree


def read_settings(path: str | Path) -> Settings:
    tree = read_tree(path, "config file", "`epochs: 10`")
    if "names" in tree and "train" in tree:
        raise OxherdError(f"{path} describes a dataset. Give it with --data.")
    given = {key: value for key, value in flatten(tree).items() if value not in YAML_NULLS}
    return {key: "" for key in NEVER_EMPTY if key in tree} | given


def build[G: Group](schema: type[G], settings: Settings, also_known: Iterable[str] = ()) -> G:
    """Check and convert the values, which may still be text. A misspelt key may have meant one of `also_known`."""
    known = dict(fields(schema))
    if unknown := [key for key in settings if key not in known][:MOST_UNKNOWN_SHOWN]:
        raise OxherdError("\n".join(f"Unknown setting {key}. {suggest(key, [*known, *also_known])}" for key in unknown))
    tree: Settings = {}
    for key, value in settings.items():
        is_choice = get_origin(known[key].annotation) is Literal or (key == "weights" and value == "COCO")
        if isinstance(value, str) and is_choice:
            value = value.lower()  # AdamW, SGD, COCO
        group, _, name = key.rpartition(".")
        (tree.setdefault(group, {}) if group else tree)[name] = value
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        raise OxherdError("\n".join(map(explain, error.errors()))) from None
