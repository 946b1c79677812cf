"""What the HTML reports share. Each is one page that needs no script and no other file."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from oxherd_runtime.drawing import Pixels, as_jpeg

TRUE_COLOUR, FOUND_COLOUR = (90, 220, 40), (200, 40, 255)  # BGR, as in the pages' legends


def render(template: str, **values: Any) -> bytes:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    return templates.get_template(template).render(**values).encode(errors="replace")


def inline_jpeg(picture: Pixels) -> str:
    return base64.b64encode(as_jpeg(picture)).decode()
