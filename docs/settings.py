"""Writes settings.md from the config. `make format` runs it, and a test keeps the page current."""

from pathlib import Path

from oxherd.config.keys import as_settings, fields
from oxherd.config.recipes import RECIPES
from oxherd.config.resolve import resolve
from oxherd.config.schema import Config
from oxherd.config.sweep_options import SweepOptions

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """# Settings

A setting has the same name everywhere. For example, `assign.center_radius` is its key in YAML, in a search space and in
MLflow. Its flag is `--assign.center-radius`, and in Python you write `assign={"center_radius": 1.5}`.

The tables give the defaults of the `finetune` recipe. If the `scratch` or `paper` recipe has another value, that value
follows. Some depend on the model and the data, and are shown for YOLOX-s on 6,400 images.
`make format` generates this page from the config.
"""


def settings_page() -> str:
    starts = {
        name: {"recipe": name, "model": "s", "weights": "coco" if name == "finetune" else "none"} for name in RECIPES
    }
    values = {name: as_settings(resolve(chosen, 6400)) for name, chosen in starts.items()}
    sections: dict[str, list[str]] = {}
    for schema, key, field in [(each, *entry) for each in (Config, SweepOptions) for entry in fields(each)]:
        is_from_recipe = schema is Config and key not in starts["paper"]
        value = values["finetune"].get(key) if is_from_recipe else field.default
        is_open = field.default_factory or field.default is None or key == "image_size"  # that one follows the data
        default = "" if is_open else f"`{value}`"
        if is_from_recipe:
            differing = {name: v[key] for name, v in values.items() if v.get(key) != values["finetune"].get(key)}
            default += "".join(f"; {name} `{value}`" for name, value in differing.items())
        meaning = " ".join(str(field.description).split())
        section = "tune only" if schema is SweepOptions else key.rpartition(".")[0] or "The run"
        sections.setdefault(section, []).append(f"| `{key}` | {default} | {meaning} |\n")
    head = "| Key | Default | Meaning |\n|---|---|---|\n"
    return INTRODUCTION + "".join(f"\n## {name}\n\n{head}{''.join(rows)}" for name, rows in sections.items())


if __name__ == "__main__":
    PAGE.write_text(settings_page(), encoding="utf-8")
